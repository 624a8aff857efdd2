// The report's sums of money. What is not known must never read as nothing.

export function dollars(amount, sign = "") {
  const digits = amount && Math.abs(amount) < 0.1 ? 4 : 2;
  const text = Math.abs(amount).toLocaleString("en-US", { minimumFractionDigits: digits, maximumFractionDigits: digits });
  return `${amount < 0 ? "-" : sign}$${text}`;
}

export const costIsUnknown = ({ steps, cost, tokens, uncosted_steps }) => steps && !cost && (uncosted_steps || !tokens);

export const costOf = (counts, name = "cost") =>
  costIsUnknown(counts) ? "unknown" : dollars(counts[name]) + (counts.uncosted_steps ? "+" : "");
