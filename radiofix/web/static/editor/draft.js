// The edits that are not yet saved. The server replays them on the site file, and describes the result.

import { counted } from "../dom.js";
import { get } from "../server.js";

const CONFLICT = 409;
const REFUSED = 422;

export class Draft {
  described = null;
  steps = []; // each a list of edits that Undo takes back together
  undone = [];
  search = null; // in the register; null: it is not wanted
  pending = 0; // requests
  onDescribed = async () => {};
  onSettled = () => {};
  onMessage = () => {};
  onConflict = () => {};

  #revision = null; // of the file that the steps were made on
  #clashing = null; // steps that were refused, because the file had changed
  #queue = Promise.resolve();

  /** Reads the file, and takes up the steps that this tab had before it was reloaded. */
  open() {
    return this.#inTurn(async () => {
      const kept = JSON.parse(sessionStorage.draft ?? "null");
      await this.#describe([]);
      if (!kept?.steps.length || kept.file !== this.described.file) return;
      if (kept.revision === this.#revision) return this.#replay(kept.steps);
      [this.#revision, this.steps] = [kept.revision, kept.steps];
      this.#keep();
    });
  }

  /** `make()` gives an edit or a list of them, once those before it are done. Resolves to whether it held. */
  apply(make) {
    return this.#act(async () => {
      const step = [make()].flat();
      if (!step.length) return;
      await this.#describe([...this.steps, step]);
      this.undone = [];
    });
  }

  undo() {
    return this.#act(async () => {
      const step = this.steps.at(-1);
      if (!step) return;
      await this.#describe(this.steps.slice(0, -1));
      this.undone.push(step);
    });
  }

  redo() {
    return this.#act(async () => {
      if (!this.undone.length) return;
      await this.#describe([...this.steps, this.undone.at(-1)]);
      this.undone.pop();
    });
  }

  save() {
    return this.#act(async () => {
      if (!this.steps.length) return;
      const { revision } = await this.#post("editor/save", this.steps);
      [this.#revision, this.steps, this.undone] = [revision, [], []];
      this.#keep();
      await this.#describe([]);
    });
  }

  /** Only the last of several searches in a row is sent. */
  find(search) {
    if (search === this.search) return;
    this.search = search;
    if (search !== null) this.#inTurn(() => this.search === search && this.#describe(this.steps));
  }

  /** Follows others' changes to the file. Throws if the server is away, or the file has a mistake. */
  async poll() {
    const before = this.#revision;
    const { revision } = await get("editor/revision");
    if (this.pending || before !== this.#revision || revision === before) return;
    if (this.steps.length || this.#clashing) return this.onConflict();
    await this.#post("editor/draft", []);
    await (this.described ? this.#inTurn(() => this.#describe(this.steps)) : this.open());
  }

  /** After a conflict: goes on from the new file, with or without the steps. */
  resolve(keepSteps) {
    return this.#act(async () => {
      const steps = keepSteps ? (this.#clashing ?? this.steps) : [];
      const { revision } = await this.#post("editor/draft", []);
      [this.#revision, this.#clashing, this.undone] = [revision, null, []];
      await this.#replay(steps);
    });
  }

  /** Leaves out the steps that the file no longer allows, and says so. */
  async #replay(steps) {
    const holds = (tried) =>
      this.#post("editor/draft", tried).catch((error) =>
        error.status === REFUSED ? null : Promise.reject(error),
      );
    let held = steps;
    if (!(await holds(steps))) {
      held = [];
      for (const step of steps) if (await holds([...held, step])) held.push(step);
      this.onMessage(
        `${counted(steps.length - held.length, "change")} no longer fitted the file. The rest are kept.`,
      );
    }
    await this.#describe(held);
  }

  #act(work) {
    this.onMessage("");
    return this.#inTurn(work);
  }

  #inTurn(work) {
    this.pending += 1;
    const failed = (error) => {
      if (error.status === CONFLICT) this.onConflict();
      else this.onMessage(error.message);
      return false;
    };
    this.#queue = this.#queue
      .then(work)
      .then(() => true, failed)
      .finally(() => {
        this.pending -= 1;
        this.onSettled();
      });
    this.onSettled();
    return this.#queue;
  }

  async #describe(steps) {
    this.described = await this.#post("editor/draft", steps);
    [this.#revision, this.steps] = [this.described.revision, steps];
    this.#keep();
    await this.onDescribed(this.described);
  }

  #post(path, steps) {
    const body = JSON.stringify({ revision: this.#revision, edits: steps.flat(), search: this.search });
    return get(path, {}, { method: "POST", body, patienceMs: 120000 }).catch((error) => {
      if (error.status === CONFLICT) this.#clashing = steps;
      throw error;
    });
  }

  #keep() {
    sessionStorage.draft = JSON.stringify({
      file: this.described.file,
      revision: this.#revision,
      steps: this.steps,
    });
  }
}
