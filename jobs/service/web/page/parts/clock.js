// Writes times in the cluster's time zone.

const DAY = 86400000; // milliseconds
const DAYS_WITHOUT_YEAR = 180; // a date that is this near can mean only one year
const DAY_WORDS = new Map([
  [-1, "yesterday"],
  [0, "today"],
  [1, "tomorrow"],
]);
const PARTS = {
  weekday: "short",
  day: "numeric",
  month: "short",
  year: "numeric",
  hour: "2-digit",
  minute: "2-digit",
  hourCycle: "h23",
};
const formats = new Map(); // by time zone, since one is slow to make

// The cluster's clock at the time of one answer. A moment is ISO text or milliseconds since 1970.
export class Clock {
  constructor({ timezone, as_of: asOf }) {
    if (!formats.has(timezone)) {
      formats.set(timezone, new Intl.DateTimeFormat("en-US", { timeZone: timezone, ...PARTS }));
    }
    this.format = formats.get(timezone);
    this.now = asOf ? Date.parse(asOf) : Date.now();
    this.today = this.partsOf(this.now);
  }

  // Writes "today 14:10", "tomorrow 02:00" or "Mon 3 Feb 14:10".
  time(moment) {
    const parts = this.partsOf(moment);
    return `${this.dayOf(parts)} ${parts.time}`;
  }

  // Writes the date even if it is today's, for what must stay true on paper or on a stale page.
  date(moment) {
    const { weekday, day, month, year, time } = this.partsOf(moment);
    return `${weekday} ${day} ${month} ${year}, ${time}`;
  }

  // Writes the forecast of a job's "start" or "finish". Returns the `likely` time and its 90%
  // `range`, which is empty if it has no width. No part of a forecast lies in the past.
  forecast(job, event) {
    const [likely, low, high] = [event, `${event}_low`, `${event}_high`].map((name) =>
      this.ahead(job[name] ?? job[event]),
    );
    const isAllToday = high.startsWith("today") && likely.startsWith("today");
    const range = low === high ? "" : `${low} to ${high}`;
    return {
      likely: likely === "now" ? "about now" : likely,
      range: isAllToday ? range.replaceAll("today ", "") : range,
    };
  }

  // Writes a time that is still to come. One that is not, is "now".
  ahead(moment) {
    const text = this.time(moment);
    const isAhead = Date.parse(moment) > this.now && text !== `today ${this.today.time}`;
    return isAhead ? text : "now";
  }

  dayOf(parts) {
    const daysAhead = (parts.midnight - this.today.midnight) / DAY;
    if (DAY_WORDS.has(daysAhead)) return DAY_WORDS.get(daysAhead);
    const date = `${parts.weekday} ${parts.day} ${parts.month}`;
    return Math.abs(daysAhead) < DAYS_WITHOUT_YEAR ? date : `${date} ${parts.year}`;
  }

  partsOf(moment) {
    const found = this.format.formatToParts(new Date(moment));
    const parts = Object.fromEntries(found.map(({ type, value }) => [type, value]));
    parts.time = `${parts.hour}:${parts.minute}`;
    parts.midnight = Date.parse(`${parts.day} ${parts.month} ${parts.year} UTC`);
    return parts;
  }
}
