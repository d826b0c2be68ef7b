// What one tab remembers across a reload. No other tab can read it.

// This holds everything too, in case the browser's storage is full or switched off.
const memory = new Map();

export function recall(name) {
  try {
    return memory.get(name) ?? sessionStorage.getItem(name);
  } catch {
    return null;
  }
}

export function remember(name, text) {
  memory.set(name, text);
  try {
    sessionStorage.removeItem(name); // if there is no room, a reload must not find the old text
    sessionStorage.setItem(name, text);
  } catch {
    // It is then remembered until the next reload.
  }
}

export function forgetAll() {
  memory.clear();
  try {
    sessionStorage.clear();
  } catch {
    // Then nothing was stored.
  }
}

// Returns a name under which nothing is remembered yet. It is no secret.
export function newKey() {
  return Math.random().toString(36).slice(2, 10);
}
