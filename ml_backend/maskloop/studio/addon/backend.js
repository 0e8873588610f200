/** Talking to maskloop through Label Studio, whose login is then the only one needed. */

const root = window.APP_SETTINGS?.hostname ?? "";

/** @param {string} path @param {object} [body] */
async function call(path, body) {
  const post = {
    method: "POST",
    headers: { "Content-Type": "application/json" },
    body: JSON.stringify(body),
  };
  const response = await fetch(root + path, body && post).catch(() => null);
  if (!response) throw new Error("Label Studio does not answer.");
  if (!response.ok) throw new Error(`Label Studio answered with status ${response.status}.`);
  return response.json();
}

export class Backend {
  /** The task and the version whose pre-labels were last asked for. */
  #ordered = "";

  /** @param {number} id @param {boolean} isTitledOurs */
  constructor(id, isTitledOurs) {
    this.id = id;
    this.isTitledOurs = isTitledOurs;
  }

  /** Find the model to which Label Studio would send the open project's clicks. */
  static async find() {
    const project = location.pathname.match(/\/projects\/(\d+)/)?.[1];
    /** @type {{id: number, title: string, is_interactive: boolean}[]} */
    const models = project ? await call(`/api/ml/?project=${project}`) : [];
    const model = models.find((each) => each.is_interactive);
    return model && new Backend(model.id, model.title.startsWith("maskloop"));
  }

  /** @param {number} task @returns {Promise<Setup | undefined>} nothing, if the model is not maskloop */
  async setup(task) {
    return (await this.#send(task, { name: "setup" })).setup;
  }

  /** The task's prediction by the model that serves now, once it is stored, unless it is among those `shown`.
   * The worker is told of the task, since it cannot know which ones are open.
   * @param {number} task @param {string[]} shown */
  async newerPrelabels(task, shown) {
    const { model_version: serving } = await this.#send(task, { name: "setup" });
    if (shown.includes(serving)) return undefined;
    if (this.#ordered !== `${task} ${serving}`) await this.#send(task, { name: "prelabel" });
    this.#ordered = `${task} ${serving}`;
    /** @type {{model_version: string, result: Result[]}[]} */
    const predictions = await call(`/api/predictions/?task=${task}`);
    return predictions.find(({ model_version }) => model_version === serving);
  }

  /** @param {number} task @param {Question} question @returns {Promise<Answer>} */
  ask(task, question) {
    return this.#send(task, question);
  }

  /** @param {number} task @param {object} question @returns {Promise<TileAnswer | SearchAnswer>} */
  search(task, question) {
    return this.#send(task, question);
  }

  /** @param {number} task @param {object} gesture */
  async #send(task, gesture) {
    const { data } = await call(`/api/ml/${this.id}/interactive-annotating?gesture`, {
      task,
      context: { gesture },
    });
    if (!data) throw new Error("maskloop does not answer; `maskloop doctor` tells why.");
    if (data.error) throw new Error(data.error);
    return data;
  }
}
