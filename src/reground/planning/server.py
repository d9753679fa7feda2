"""A language model behind an OpenAI-compatible server: OpenAI, llama.cpp, Ollama or vLLM."""

import os
from typing import Any
from urllib.parse import urlsplit

import openai

from reground import __version__
from reground.errors import InputError, NoLayoutError, PlanningError
from reground.planning.instructions import Message
from reground.planning.waiting import Check, wait_for

KEY_VARIABLE = "REGROUND_LLM_KEY"
RETRIES = 2  # of a failed connection, a rate limit or a server error, within the time limit
_HEADERS = {"host", "user-agent", "authorization", "accept", "content-type", "content-length"}


class ServerChat:
    def __init__(self, url: str, name: str, key: str | None, timeout: float) -> None:
        try:
            parts = urlsplit(url)
            usable = parts.scheme in ("http", "https") and parts.hostname and parts.port != 0
        except ValueError:
            usable = False
        if not usable or parts.username or parts.password or parts.query:
            raise InputError(
                f"Give the server as a plain URL, such as http://localhost:8080/v1, and any key in {KEY_VARIABLE}."
            )
        # The SDK would send OpenAI's credentials, from the environment, to any server.
        is_openai = (parts.scheme, parts.hostname) == ("https", "api.openai.com")
        self._key = (
            key or os.environ.get(KEY_VARIABLE) or (is_openai and os.environ.get("OPENAI_API_KEY")) or ""
        ).strip()
        self.name, self._url, self._timeout = name, url, timeout
        hooks = {"request": [] if is_openai else [_strip_headers]}
        self._client = openai.OpenAI(
            base_url=url,
            api_key=self._key or "none",
            timeout=timeout,
            max_retries=RETRIES,
            http_client=openai.DefaultHttpxClient(follow_redirects=False, event_hooks=hooks),
            default_headers={"Authorization": f"Bearer {self._key or 'none'}", "User-Agent": f"reground/{__version__}"},
        )

    def __call__(self, messages: list[Message], schema: dict[str, Any] | None, check: Check) -> str:
        # The SDK's time-out is for each read, so a server that trickles could hold us for ever.
        reply = wait_for(lambda: self._complete(messages, schema), check, self._timeout)
        try:
            return reply.result(timeout=0)
        except (TimeoutError, openai.APITimeoutError):
            fault = f"gave no answer in {self._timeout:g} s. Raise the timeout, or use a smaller model"
        except openai.APIConnectionError:
            fault = "cannot be reached, or hung up. Check that it is running"
        except openai.APIStatusError as error:
            advice = {
                401: f"Put its key in {KEY_VARIABLE}",
                404: "Check the model's name, and that the URL ends in /v1",
                429: "Try again later",
            }
            status, body = error.status_code, self._redacted(error.response.text)
            fault = f"answered {status}: {body}. {advice.get(status, '')}"
        except NoLayoutError as error:
            raise NoLayoutError(f"The server at {self._url} {self._redacted(str(error)).rstrip('. ')}.") from None
        except (openai.OpenAIError, ValueError, LookupError, AttributeError, TypeError):
            fault = "did not answer with a chat completion. Check the URL"
        raise PlanningError(f"The server at {self._url} {fault.rstrip('. ')}.")

    def _complete(self, messages: Any, schema: dict[str, Any] | None) -> str:
        form: Any = {"type": "json_schema", "json_schema": {"name": "layout", "schema": schema, "strict": True}}
        try:
            completion = self._client.chat.completions.create(
                model=self.name, messages=messages, response_format=form if schema else openai.omit
            )
        except (openai.BadRequestError, openai.UnprocessableEntityError):
            if not schema:
                raise
            return self._complete(messages, None)  # some servers refuse schemas; the instructions describe it too
        choice = completion.choices[0]
        if choice.message.refusal or choice.finish_reason == "content_filter":
            raise NoLayoutError(f"refused: {choice.message.refusal or 'its content filter stopped the reply'}")
        if choice.finish_reason == "length":
            raise NoLayoutError("cut the reply off. Give its model a longer context")
        content: Any = choice.message.content or ""
        if isinstance(content, list):  # of parts, some of which may be the model's reasoning
            content = "".join(part["text"] for part in content if part["type"] == "text")
        return self._redacted(content, most=None)

    def _redacted(self, text: str, most: int | None = 300) -> str:
        """Hide the key, which servers echo when it is wrong. A very short key is left, as it could match any word."""
        text = text.replace(self._key, "[key]") if len(self._key) >= 8 else text
        return " ".join(text.split())[:most] if most else text


def _strip_headers(request: Any) -> None:
    """Keep only what HTTP needs, whatever the environment told the SDK to add."""
    for name in set(request.headers) - _HEADERS:
        del request.headers[name]
