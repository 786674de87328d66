// The list of runs.

import { get } from "./api.js";
import { h } from "./dom.js";
import { ago, empty, filter, heading, pager, pill, runLink, table } from "./parts.js";

const STATES = ["queued", "running", "paused", "waiting", "blocked", "completed", "failed", "cancelled"];

export const title = "Runs";
export const load = ({ values }) => get("api/runs", values);

function open(event) {
  event.preventDefault();
  location.hash = `#/runs/${encodeURIComponent(event.target.run.value.trim())}`;
}

export function render({ status, agents }, { runs, next }, { values }) {
  const row = (run) => [
    run.id,
    runLink(run.id),
    pill(run.state),
    run.version ? `${run.agent}@${run.version}` : run.agent,
    run.lane,
    ago(run.created_at),
    (run.reason || run.worker) && h("span.clipped.muted", run.reason ?? `On ${run.worker}`),
  ];
  return [
    heading("Runs", "Newest first"),
    h(
      "div.filters",
      filter(
        "Lane",
        "lane",
        status.lanes.map((lane) => lane.name),
        "runs",
        values,
      ),
      filter("State", "state", STATES, "runs", values),
      filter("Agent", "agent", agents, "runs", values),
      h(
        "form",
        { onsubmit: open, role: "search" },
        h("label", "Run id", h("input", { name: "run", required: true, autocomplete: "off" })),
        h("button", "Open"),
      ),
    ),
    runs.length
      ? table(["Run", "State", "Agent", "Lane", "Created", "Detail"], runs.map(row))
      : empty("No run matches", "To start one: ", h("code", "layby start AGENT")),
    pager("runs", values, next),
  ];
}
