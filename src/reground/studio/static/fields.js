// Text fields that edit the draft. They share its undo, since a field's own would not know of the boxes.

import * as store from "./store.js";

/** `write(text, gesture)` changes the draft. Gives the function that shows the draft's value. */
export function bindField(input, write) {
  let [shown, typing] = [undefined, false];
  // Typing over a selection is a new edit.
  input.addEventListener("beforeinput", () => input.selectionStart !== input.selectionEnd && store.endStep());
  input.oninput = () => {
    typing = true;
    write(input.value, input);
    typing = false;
  };
  input.onblur = () => document.hasFocus() && (input.value = shown ?? "");
  // What is being typed, such as "0.", stays as it is until the value changes for another reason.
  return (value) => {
    if (!typing && value !== shown) input.value = value ?? "";
    shown = value;
  };
}
