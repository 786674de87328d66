// The inbox page: the runs that need a person, each with the actions that let it carry on.

import { get } from "./api.js";
import { h } from "./dom.js";
import { indented } from "./format.js";
import { address, ago, button, empty, heading, note, runLink } from "./parts.js";
import * as actions from "./run-actions.js";

const MOST = 250;

export const title = "Inbox";
export const load = ({ values }) => get("page/inbox", values);

export function render(_, listing, { values }) {
  if (!listing.approvals.length && !listing.blocked.length) {
    return [
      heading("Inbox"),
      empty("Nothing needs you", "Blocked runs, and runs that wait for a signal, appear here."),
    ];
  }
  const section = (name, order, items, more, state) =>
    items.length > 0 &&
    h(
      "section",
      { "data-key": name, "aria-label": name },
      h("div.subheading", h("h2", name), h("span.muted", order)),
      items.map(item),
      more &&
        h(
          "div.pager",
          h(
            "a.button",
            { href: values.most ? address("runs", { state }) : address("inbox", { most: MOST }) },
            "Show more",
          ),
        ),
    );
  return [
    heading("Inbox", "Runs that go no further until someone acts"),
    section("Blocked", "Newest run first", listing.blocked, listing.more_blocked, "blocked"),
    section("Approvals", "Oldest run first", listing.approvals, listing.more_approvals, "waiting"),
  ];
}

function item({ run, questions }) {
  return h(
    "article.item.card",
    { "data-key": run.id, "aria-label": `Run ${run.id}` },
    h("p.about", runLink(run.id), h("span.muted", `agent ${run.agent} · lane ${run.lane}`)),
    run.state === "blocked" && note("bad", run.reason),
    questions.map((each) => question(run, each)),
  );
}

export function question(run, asked) {
  if (asked.problem) return note("bad", asked.problem);
  const about = `run ${run.id}`;
  const text = {
    signal: ["Waits for ", h("strong", asked.name)],
    resolve: ["Decide about ", h("strong", asked.name)],
    retry: "Mend the cause, then retry.",
  };
  const choices = {
    retry: () => button("Retry", () => actions.retry(run), { style: "primary", about }),
    resolve: () => button("Resolve", () => actions.resolve(run, asked), { style: "primary", about }),
    signal: () =>
      asked.answer_schema.type === "boolean"
        ? [
            button("Reject", () => actions.answer(run, asked, false), { style: "risky", about }),
            button("Approve", () => actions.answer(run, asked, true), { style: "primary", about }),
          ]
        : button("Answer", () => actions.answer(run, asked), { style: "primary", about }),
  };
  return h(
    "div.question",
    { "data-key": asked.action + asked.step },
    h("p", text[asked.action], asked.since && h("span.muted", " · ", ago(asked.since))),
    h("div.actions", choices[asked.action]()),
    asked.show && h("pre", { tabindex: 0 }, readable(asked.show)),
  );
}

/** A string is shown as plain text, which is easier to read than JSON with its quotes and escapes. */
function readable(json) {
  return json.startsWith('"') && json.endsWith('"') ? JSON.parse(json) : indented(json);
}
