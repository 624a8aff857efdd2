// A finding marks a moment. This works out the stretch of time that it speaks of.

const WORK = ["step", "call", "retry", "gap"];

export const endOf = (row, now) => row.end ?? (row.outcome === "open" ? now : row.start);

/** A lane's stretches of trouble, as {finding, start, end}. Those of one detector that overlap are one. */
export function troublesOf(lane, now) {
  const last = lane.ended_at ?? now;
  const troubles = [];
  for (const { start: at, finding: found } of lane.rows.filter((row) => row.finding)) {
    const { finding } = found;
    const [start, end] =
      finding.detector === "stall" ? stalled(lane, finding, at, last) : repeated(lane, finding, at, last);
    const same = troubles.findLast((one) => one.finding.detector === finding.detector && one.end >= start);
    if (same) Object.assign(same, { start: Math.min(same.start, start), end: Math.max(same.end, end) });
    else if (end > start) troubles.push({ finding, start: Math.max(start, lane.started_at), end });
  }
  return troubles;
}

/** Its score is the silence so far. It lasts until the silent step, call or gap ends. */
function stalled(lane, finding, at, last) {
  const ends = lane.rows.filter((row) => WORK.includes(row.kind) && row.start <= at).map((row) => endOf(row, last));
  const unanswered = finding.kind === "lost" && lane.status === "lost";
  return [at - (finding.score ?? 0), unanswered ? last : Math.max(at, ...ends)];
}

/** Back from the finding, until the calls of its evidence are all counted; and on for as long as they recur. */
function repeated(lane, finding, at, last) {
  const evidence = finding.evidence ?? [];
  const cited = (row) =>
    (row.kind === "call" || row.kind === "retry") &&
    (evidence.length
      ? evidence.some((call) => call.tool_name === row.name && (!call.args || call.args === row.content?.[0]))
      : [finding.tool_name, finding.dependency].includes(row.name));
  const times = (row) => (row.rows ? row.rows.filter(cited).length * row.count : cited(row) ? (row.attempts ?? 1) : 0);
  const before = lane.rows.filter((row) => row.start <= at).reverse();
  let [start, end] = [at, at];
  let missing = evidence.reduce((sum, call) => sum + (call.count ?? 1), 0) || 1;
  for (const row of before.filter(times)) {
    [start, end] = [row.start, Math.max(end, endOf(row, last))];
    if ((missing -= times(row)) <= 0) break;
  }
  if (start === at) {
    // No call is named, as with empty replies or a model that is retried.
    const row = before.find((one) => one.kind === "repeat" || WORK.includes(one.kind));
    return row?.rows || row?.attempts ? [row.start, Math.max(at, endOf(row, last))] : [at, at];
  }
  for (const row of lane.rows.filter((one) => one.start > at && (one.kind === "call" || one.rows))) {
    if (!times(row)) break;
    end = endOf(row, last);
  }
  return [start, end];
}
