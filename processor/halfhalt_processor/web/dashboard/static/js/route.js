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

/** The namespace that every page is narrowed to, if one is chosen. */
export const chosenNamespace = () => current().query.namespace || undefined;

/** It keeps the chosen namespace, unless `query` has another. */
export const link = (page, query = {}, id = "") =>
  `#/${page}${id && `/${encodeURIComponent(id)}`}${queryOf({ namespace: chosenNamespace(), ...query })}`;

/** To one execution. `in` says where it is, and leaves the choice of namespace alone. */
export const runLink = (namespace, id, query = {}) => link("run", { in: namespace, ...query }, id);

/** This page with some of its query changed, from its first row. */
export function changed(changes) {
  const { page, id, query } = current();
  return link(page, { ...query, offset: null, ...changes }, id);
}

/** Change the query, and add nothing to the history. */
export const change = (changes) => location.replace(changed(changes));
