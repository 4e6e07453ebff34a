// Records which stretches of a video or a sound were really played and heard. The review service checks the same sums.

// A player reports its position about four times a second, so this much may go unaccounted for.
const SLACK_SECONDS = 0.25;
const SLACK_SHARE = 0.1;

function joined(ranges, added) {
  const merged = [];
  for (const range of [...ranges, added].sort((one, other) => one.start - other.start)) {
    const last = merged.at(-1);
    if (last && range.start <= last.end) last.end = Math.max(last.end, range.end);
    else merged.push({ ...range });
  }
  return merged;
}

export class Player {
  played = [];
  heard = [];
  #from = 0;

  constructor(media, seconds, onChange) {
    Object.assign(this, { media, seconds });
    this.#noteConditions();
    const advance = () => {
      this.#advance();
      onChange();
    };
    for (const name of ["timeupdate", "pause", "ended", "volumechange", "ratechange"]) {
      media.addEventListener(name, advance);
    }
    document.addEventListener("visibilitychange", advance);
    media.addEventListener("seeking", () => (this.#from = media.currentTime));
  }

  // Sped up, or in a tab that nobody looks at, it does not count.
  #noteConditions() {
    this.isWatched = !document.hidden && this.media.playbackRate <= 1;
    this.isAudible = this.isWatched && !this.media.muted && this.media.volume > 0;
  }

  #advance() {
    const { media } = this;
    if (!media.seeking && media.currentTime > this.#from) {
      // The browser and the decoder may differ by a frame on where it ends.
      const range = { start: this.#from, end: Math.max(media.currentTime, media.ended ? this.seconds : 0) };
      if (this.isWatched) this.played = joined(this.played, range);
      if (this.isAudible) this.heard = joined(this.heard, range);
    }
    this.#from = media.currentTime;
    this.#noteConditions();
  }

  // From 0 to 1, and 1 only when nothing that matters is missing.
  share(track) {
    const within = (moment) => Math.min(moment, this.seconds);
    const covered = this[track].reduce((sum, range) => sum + within(range.end) - within(range.start), 0);
    const slack = Math.min(SLACK_SECONDS, SLACK_SHARE * this.seconds);
    return this.seconds - covered <= slack ? 1 : covered / this.seconds;
  }

  // It goes on from the first stretch that is still missing.
  toggle(track) {
    if (!this.media.paused) return this.media.pause();
    const reached = this[track][0]?.start <= SLACK_SECONDS ? this[track][0].end : 0;
    const isBehind = this.share(track) < 1 && this.media.currentTime > reached + SLACK_SECONDS;
    if (isBehind) this.media.currentTime = reached;
    return this.media.play();
  }
}
