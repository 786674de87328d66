// The workers that have been heard from lately.

import { h } from "./dom.js";
import { count, spoken } from "./format.js";
import { empty, heading, note, pill, table } from "./parts.js";

export const title = "Workers";

export function render({ status: { lanes, workers } }) {
  const steps = lanes.flatMap((lane) => lane.steps);
  const unserved = lanes.filter((lane) => !workers.some((worker) => worker.lanes.includes(lane.name)));
  const slots = workers.reduce((sum, worker) => sum + worker.concurrency, 0);
  const row = (worker) => {
    const own = steps.filter((step) => step.worker === worker.name);
    const oldest = own.reduce((most, step) => Math.max(most, step.age), 0);
    return [
      worker.id,
      h("span.id", worker.name),
      pill(worker.state),
      worker.lanes.join(", "),
      `${worker.concurrency} (${worker.pool})`,
      [own.length, own.length > 0 && h("span.muted", ` · oldest ${spoken(oldest)}`)],
      `${spoken(worker.last_heard)} ago`,
    ];
  };
  return [
    heading("Workers", `${count(workers.length, "worker")} · ${count(slots, "slot")}`),
    unserved.length > 0 && note("warn", `No worker serves: ${unserved.map((lane) => lane.name).join(", ")}.`),
    workers.length
      ? table(["Worker", "State", "Lanes", "Slots", "Steps in flight", "Last heard"], workers.map(row))
      : empty("No worker is running", "Runs are kept until one boots: ", h("code", "layby worker MODULE")),
  ];
}
