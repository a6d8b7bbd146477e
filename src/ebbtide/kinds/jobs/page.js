// A jobs pool: its jobs by project, with their output.

import { get, post } from "./api.js";
import { chart } from "./chart.js";
import { h } from "./dom.js";
import { age, day, duration, exit, NONE, number, plural } from "./format.js";
import { act, optional } from "./live.js";
import {
  badge, button, capital, card, choice, count, drawer, empty, figures, matching, name, output, problems, rest,
  search, sentence, table,
} from "./parts.js";
import { adjust, near } from "./place.js";
import { detail, learnt } from "./waits.js";

const STATES = ["pending", "running", "succeeded", "failed", "cancelled"];
const PAGE = 12;
const OUTPUT_BYTES = 256 * 1024;
const SHOWN = 30;
const DEFINITIONS_PER_SECOND = 500;

export async function load({ project, definition, state, after, job }, { team }) {
  const query = { team, project, task_definition: definition, state, after, limit: PAGE, newest_first: true };
  const [{ projects }, page, one, text] = await Promise.all([
    get(["projects"], { team }),
    optional(get(["jobs"], query)),
    job && optional(get(["jobs", job])),
    job && optional(get(["jobs", job, "output"], { last: OUTPUT_BYTES, hide_secrets: true })),
  ]);
  const lines = projects.filter((each) => each.team === team)
    .flatMap((each) => each.task_definitions.map((line) => ({ ...line, project: each })));
  return { lines, page, job: job && { ...one, of: job, output: text }, refresh: lines.length / DEFINITIONS_PER_SECOND };
}

export function render(data, at) {
  // A task definition without unfinished jobs belongs to no pool, so every jobs pool shows it.
  const ours = data.own.lines.filter((line) => (line.pool ?? at.pool) === at.pool);
  const lines = matching(ours, at.line, (line) => `${line.project.name} ${line.name}`);
  const series = [detail(data, "running", "Running", "area ready"), detail(data, "pending", "Pending", "line demand")];
  return [
    card("Projects", search("Filter projects", "line"),
      chart(data, series, { label: "Jobs", size: "small" }),
      lines.length ? projects(lines.slice(0, SHOWN)) : empty(ours.length ? "No project matches." : "No job has been submitted."),
      rest(SHOWN, lines.length)),
    learnt(data),
    list(data, at),
    at.job && one(data.own.job?.of === at.job ? data.own.job : null, at.job, data.now),
  ];
}

const isOver = (state) => state !== "pending" && state !== "running";
const slim = (state) => (state === "succeeded" || state === "cancelled" ? "slim" : "");

function projects(lines) {
  const counts = STATES.map((state) => [capital(state), `number ${slim(state)}`]);
  const headings = ["Project", ["Task definition", "slim"], ...counts, ["Progress", "fill"], ["", "actions"]];
  return table(headings, lines.map(({ project, name: definition, jobs, obstacle }, index) => {
    const total = STATES.reduce((sum, state) => sum + (jobs[state] ?? 0), 0);
    const unfinished = (jobs.pending ?? 0) + (jobs.running ?? 0);
    const narrowed = (changes) => near({ project: project.name, after: null, ...changes });
    const all = (verb, done) =>
      act(post(["projects", project.name, verb], { task_definition: definition }, { team: project.team }),
        (reply) => `${done} ${plural(reply.jobs, "job")}.`);
    const cancel = () =>
      confirm(`Cancel the ${plural(unfinished, "unfinished job")} of ${project.name}/${definition}?`) && all("cancel", "Cancelled");
    const link = h("a", { href: narrowed({ definition }) }, name(definition));
    return h("tr", { key: JSON.stringify([project.name, definition]) },
      h("th", { scope: "row" }, lines[index - 1]?.project !== project && [
        h("a", { href: narrowed({ definition: null }) }, name(project.name)),
        project.priority !== 1 && h("small", `priority ${project.priority}`),
        project.paused && badge("paused"),
      ], h("div.tight", link)),
      h("td.slim", link),
      STATES.map((state) => count(jobs[state] ?? 0, state === "failed" && "bad", slim(state))),
      h("td.fill", { title: obstacle }, obstacle ? h("span.bad", sentence(obstacle)) : h("div.meter",
        ["succeeded", "failed", "cancelled", "running"].map((state) =>
          h("i", { class: state, style: { width: `${(100 * (jobs[state] ?? 0)) / (total || 1)}%` } })))),
      h("td.actions",
        action("Retry failed", jobs.failed, () => all("retry", "Retrying")),
        action("Cancel all", unfinished, cancel)));
  }));
}

// The button stays in place while it does not apply, and so keeps the focus.
function action(label, applies, onclick) {
  return button(label, () => applies && onclick(), { "aria-disabled": String(!applies) });
}

// Two buttons: one that changed its meaning as the job ended would be pressed by mistake.
function actions({ id, state }) {
  const send = (verb) => act(post(["jobs", id, verb]), (reply) => `Job ${id} is ${reply.state}.`);
  return [
    action("Retry", state === "failed" || state === "cancelled", () => send("retry")),
    action("Cancel", !isOver(state), () => send("cancel")),
  ];
}

function waited(job, now) {
  return job.started_at || !isOver(job.state) ? lapse(job.submitted_at, job.started_at, now) : NONE;
}

function ran(job, now) {
  return job.started_at && job.state !== "pending" ? lapse(job.started_at, job.finished_at, now) : NONE;
}

const lapse = (from, to, now) => (to ? duration(to - from) : age(from, now));

const shell = (command) =>
  command.map((word) => (/^[\w@%+=:,./-]+$/.test(word) ? word : `'${word.replaceAll("'", "'\\''")}'`)).join(" ");

function list({ own: { page }, now }, at) {
  const narrowing = [at.project, at.definition].filter(Boolean).join(" / ");
  const headings = ["Job", "Project", "State", ["Waited", "number roomy"], ["Ran", "number roomy"], ["Command", "fill"], ["", "actions"]];
  return card("Jobs", [
    narrowing && button([name(narrowing), " ✕"], () => adjust({ project: null, definition: null, after: null }), { title: "Show all projects" }),
    choice("Jobs shown", "state", [["", "All"], ...STATES.map((state) => [state, capital(state)])], { after: null }),
  ],
    page.jobs?.length ? table(headings, page.jobs.map((job) =>
      h("tr", { key: job.id },
        h("th", { scope: "row" }, h("a.code", { href: near({ job: job.id }), title: "Show its output" }, job.id)),
        h("td.quiet", name(`${job.project} / ${job.task_definition}`)),
        h("td", { title: job.reason }, badge(job.state), job.attempts > 1 && h("small", `attempt ${job.attempts}`)),
        h("td.number.quiet.roomy", waited(job, now)),
        h("td.number.quiet.roomy", ran(job, now)),
        h("td.fill.code.quiet", h("bdi", shell(job.command).slice(0, 300))),
        h("td.actions", actions(job))))) : empty(page.error ? sentence(page.error) : "There are no such jobs."),
    (page.next || at.after) && h("footer", "Newest first, from all pools",
      h("div.aside",
        action("Newest", at.after, () => adjust({ after: null })),
        action("Older", page.next, () => adjust({ after: page.next })))));
}

function one(job, id, now) {
  if (!job?.id) return drawer("job", `Job ${id}`, null, output(job));
  return drawer("job", [`Job ${id} `, badge(job.state)], actions(job),
    job.reason && problems([sentence(job.reason)]),
    figures(
      ["Project", name(job.project), name(job.task_definition)],
      ["Waited", waited(job, now), `from ${day(job.submitted_at)}`],
      ["Ran", ran(job, now), job.worker && `on ${job.worker}`],
      ["Attempts", number(job.attempts), exit(job.exit_code)]),
    h("pre.command", shell(job.command)),
    job.output?.left_out > 0 && h("p.quiet", `This is the end of its output. For the rest, run: ebbtide jobs output ${id}`),
    output(job.output, "The job's output"));
}
