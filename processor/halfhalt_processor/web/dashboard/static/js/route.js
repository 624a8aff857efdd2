// All that a page shows is in its address: #/PAGE/ID?QUERY.

export function current() {
  const [, page, id, query] = location.hash.match(/^#?\/?([^/?]*)\/?([^?]*)\??(.*)$/s);
  return { page: page || "runs", id: decoded(id), query: Object.fromEntries(new URLSearchParams(query)) };
}

function decoded(text) {
  try {
    return decodeURIComponent(text);
  } catch {
    return text; // typed by hand, with a bare %
  }
}

export function queryOf(query) {
  const text = String(new URLSearchParams(Object.entries(query).filter(([, value]) => value)));
  return text && `?${text}`;
}

export const link = (page, query = {}, id = "") => `#/${page}${id && `/${encodeURIComponent(id)}`}${queryOf(query)}`;

export const runLink = (namespace, id) => link("run", { namespace }, id);

/** This page with some of its query changed, from its first row. */
export function changed(changes) {
  const { page, id, query } = current();
  return link(page, { ...query, offset: null, ...changes }, id);
}

/** Change the query, and add nothing to the history. */
export const change = (changes) => location.replace(changed(changes));
