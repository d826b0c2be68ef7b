// Writes amounts and lengths of time as people say them.

const MINUTE = 60;
const HOUR = 3600;
const DAY = 86400;
const MEMORY_UNITS = ["MB", "GB", "TB", "PB"];

const WHOLE = new Intl.NumberFormat("en-GB", { maximumFractionDigits: 0 });
const SMALL = new Intl.NumberFormat("en-GB", { maximumSignificantDigits: 2 });

export function amount(value) {
  return value < 10 ? SMALL.format(value) : WHOLE.format(value);
}

export function counted(count, noun) {
  const rounded = Math.round(count);
  return `${WHOLE.format(rounded)} ${noun}${rounded === 1 ? "" : "s"}`;
}

export function percent(share) {
  if (share > 0 && share < 0.005) return "under 1%";
  return `${Math.round(100 * share)}%`;
}

export function memorySize(megabytes) {
  let size = megabytes;
  let unit = 0;
  while (size >= 1024 && unit < MEMORY_UNITS.length - 1) {
    size /= 1024;
    unit += 1;
  }
  return `${amount(size)} ${MEMORY_UNITS[unit]}`;
}

// Writes seconds briefly, as in "40 s", "12 min", "2 h 5 min" or "3 days 4 h".
export function duration(seconds) {
  if (Math.round(seconds) < MINUTE) return `${Math.round(seconds)} s`;
  const minutes = Math.round(seconds / MINUTE);
  if (minutes < 60) return `${minutes} min`;
  if (minutes < 24 * 60) return inTwoUnits(`${Math.floor(minutes / 60)} h`, minutes % 60, "min");
  const hours = Math.round(seconds / HOUR);
  return inTwoUnits(counted(Math.floor(hours / 24), "day"), hours % 24, "h");
}

function inTwoUnits(larger, rest, unit) {
  return rest ? `${larger} ${rest} ${unit}` : larger;
}

// Spells a time limit out in full, as in "1 day 12 hours". Slurm's limits are whole minutes.
export function limitInWords(seconds) {
  const counts = {
    day: Math.floor(seconds / DAY),
    hour: Math.floor((seconds % DAY) / HOUR),
    minute: Math.ceil((seconds % HOUR) / MINUTE),
  };
  const used = Object.entries(counts).filter(([, count]) => count > 0);
  return used.map(([unit, count]) => counted(count, unit)).join(" ");
}

// Writes what a job asks for, as in "8 processors, 2 GPUs, 16 GB of memory".
export function jobSize({ processors, gpus, memory }) {
  const parts = [];
  if (processors) parts.push(counted(processors, "processor"));
  if (gpus) parts.push(counted(gpus, "GPU"));
  if (memory) parts.push(`${memorySize(memory)} of memory`);
  return parts.join(", ");
}
