// Sending the draft, and following its job to the end, across a reload too.

import { call } from "./api.js";
import { byId, clearProblems, showProblem, toast } from "./dom.js";
import { addEntry } from "./history.js";
import * as store from "./store.js";

const POLL_SECONDS = 0.25;
let busy = false;

export function startGenerating() {
  byId("generate").onclick = generate;
  byId("cancel").onclick = () => call("DELETE", `jobs/${sessionStorage.job}`).catch(showProblem);
  if (sessionStorage.job) follow(async () => ({ id: sessionStorage.job, status: "waiting" }));
}

export function generate() {
  if (busy) return;
  clearProblems();
  follow(() => call("POST", "jobs", store.requestOf(store.draft)));
}

async function follow(begin) {
  busy = true;
  try {
    let job = await begin();
    sessionStorage.job = job.id;
    while (["waiting", "running"].includes(job.status)) {
      showWorking(job);
      job = await call("GET", `jobs/${job.id}?wait=${POLL_SECONDS}&preview=true`);
    }
    sessionStorage.removeItem("job");
    if (job.problem) throw job.problem;
    if (job.entry) addEntry(job.entry);
    else toast("Cancelled");
  } catch (problem) {
    if (!problem.unanswered) sessionStorage.removeItem("job"); // a reload also cuts the call off
    showProblem(problem);
  } finally {
    busy = false;
    showWorking(null);
  }
}

function showWorking(job) {
  if (job && byId("working").hidden) byId("result").scrollIntoView({ behavior: "smooth", block: "nearest" });
  byId("generate").hidden = byId("pictures").hidden = Boolean(job);
  byId("cancel").hidden = byId("working").hidden = !job;
  byId("preview").hidden = !job?.preview;
  if (job?.preview) byId("preview").src = job.preview;
  byId("progress").value = job?.progress ?? 0;
  const running = job?.progress > 0.999 ? "Finishing" : "Drawing";
  byId("status").textContent = job?.status === "running" ? running : "Waiting for its turn";
}
