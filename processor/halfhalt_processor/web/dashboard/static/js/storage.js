// What the browser remembers. Where storage is forbidden, it lasts until the page is closed.

function store(open) {
  const kept = new Map();
  return {
    get(name) {
      try {
        return kept.get(name) ?? open().getItem(`halfhalt.${name}`) ?? "";
      } catch {
        return "";
      }
    },
    set(name, value) {
      kept.set(name, value);
      try {
        open().setItem(`halfhalt.${name}`, value);
      } catch {
        // `kept` has it
      }
    },
  };
}

export const session = store(() => sessionStorage);
export const local = store(() => localStorage);
