// Sending the draft, and following its job to the end, across a reload or a network cut too.

import { call, pause } from "./api.js";
import { byId, toast } from "./dom.js";
import { reporting } from "./problems.js";
import { requestOf } from "./requests.js";
import * as store from "./store.js";

const POLL_SECONDS = 0.25;
const STAGES = { drawing: "Drawing", retrying: "Drawing again what was missed", enlarging: "Enlarging", finishing: "Finishing" };
let [busy, cancelling, onEntry] = [false, false, null];

export function startGenerating(addEntry) {
  onEntry = addEntry;
  // The second click of a double-click must neither start another job nor cancel this one.
  byId("generate").onclick = ({ detail }) => detail < 2 && generate();
  byId("cancel").onclick = ({ detail }) => (cancelling ||= detail < 2);
  if (sessionStorage.job) run(async () => ({ id: sessionStorage.job, status: "waiting" }));
}

export function generate() {
  store.endStep();
  if (!busy) run(async () => call("POST", "jobs", await requestOf(store.draft)));
}

const run = reporting(async (begin) => {
  [busy, cancelling] = [true, false];
  try {
    const job = await follow(await begin());
    if (job.problem) throw job.problem;
    if (job.entry) onEntry(job.entry);
    else toast("Cancelled");
  } finally {
    busy = false;
    sessionStorage.removeItem("job");
    showWorking(null);
  }
});

async function follow(job) {
  sessionStorage.job = job.id;
  while (["waiting", "running"].includes(job.status)) {
    showWorking(job);
    try {
      job = await call(cancelling ? "DELETE" : "GET", `jobs/${job.id}?wait=${POLL_SECONDS}&preview=true`);
    } catch (problem) {
      if (!problem.unanswered) throw problem;
      if (cancelling && job.unanswered) return job; // the user has given up on a server that is gone
      job = { ...job, unanswered: true };
      showWorking(job);
      await pause(0.5);
    }
  }
  return job;
}

function showWorking(job) {
  const working = byId("working");
  const [starting, hadFocus] = [job && working.hidden, byId("result").contains(document.activeElement)];
  byId("generate").ariaDisabled = byId("pictures").hidden = Boolean(job);
  working.hidden = !job;
  if (hadFocus && (starting || !job)) byId("result").focus({ preventScroll: true });
  if (starting) byId("result").scrollIntoView({ behavior: "smooth", block: "nearest" });
  byId("preview").hidden = !job?.preview;
  if (job?.preview) byId("preview").src = job.preview;
  byId("progress").value = job?.progress ?? 0;
  const stage = job?.status === "running" ? STAGES[job.stage ?? "drawing"] : "Waiting for its turn";
  const status = job?.unanswered ? "The server does not answer. Trying again" : stage;
  if (byId("status").textContent !== status) byId("status").textContent = status; // or it is read out at each poll
}
