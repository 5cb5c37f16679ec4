// Reads the options of each route from the OpenAPI document, so that the page holds no copy of them.

/**
 * @typedef {object} Option
 * @property {string} name
 * @property {string} [description]
 * @property {string[]} choices The allowed values other than "auto". Empty if the option takes free input.
 * @property {boolean} hasAuto Whether it accepts "auto".
 * @property {*} defaultValue
 * @property {string[]} types The JSON types that it accepts.
 */

/**
 * @typedef {object} ApiOptions Each property maps option names to options.
 * @property {Map<string, Option>} upload Of POST /models.
 * @property {Map<string, Option>} read The upload options that control how a file is parsed.
 * @property {Map<string, Option>} refit Of PATCH /models/{name}.
 */

/** Follow references and unions, and return the schemas that remain. */
function expandSchema(document, schema) {
  if (schema.$ref) return expandSchema(document, document.components.schemas[schema.$ref.split("/").at(-1)]);
  const members = schema.anyOf ?? schema.oneOf;
  return members ? members.flatMap((member) => expandSchema(document, member)) : [schema];
}

function listChoices(schema) {
  if (schema.type === "boolean") return ["true", "false"];
  return schema.enum ?? (schema.const === undefined ? null : [schema.const]);
}

function parseOption(document, name, schema) {
  const members = expandSchema(document, schema).filter(({ type }) => type !== "null");
  const choicesByMember = members.map(listChoices);
  const choices = choicesByMember.includes(null) ? [] : choicesByMember.flat();
  return {
    name,
    description: schema.description,
    choices: [...new Set(choices.filter((choice) => choice !== null).map(String))].filter(
      (choice) => !["", "auto"].includes(choice),
    ),
    hasAuto: choicesByMember.flat().includes("auto"),
    defaultValue: schema.default ?? null,
    types: members.map(({ type }) => type),
  };
}

function parseBodyOptions(document, path, method) {
  const { content } = document.paths[path][method].requestBody;
  const { schema } = content["application/json"] ?? content["multipart/form-data"];
  const [{ properties }] = expandSchema(document, schema);
  const entries = Object.entries(properties).filter(([name]) => name !== "file");
  return new Map(entries.map(([name, property]) => [name, parseOption(document, name, property)]));
}

/**
 * Extract the options that the page offers.
 * @param {object} document The parsed /openapi.json.
 * @returns {ApiOptions}
 */
export function parseApiOptions(document) {
  const upload = parseBodyOptions(document, "/models", "post");
  const filePrediction = parseBodyOptions(document, "/predict/file", "post");
  const evaluation = parseBodyOptions(document, "/models/{name}/evaluation", "post");
  return {
    upload,
    read: new Map([...evaluation].filter(([name]) => upload.has(name) && filePrediction.has(name))),
    refit: parseBodyOptions(document, "/models/{name}", "patch"),
  };
}

/** Convert the `text` of a form field to the JSON value of `option`. The server rejects text that does not parse. */
export function parseOptionValue({ types }, text) {
  try {
    const value = JSON.parse(text);
    const matchingTypes = [Array.isArray(value) ? "array" : typeof value, Number.isInteger(value) && "integer"];
    return matchingTypes.some((type) => types.includes(type)) ? value : text;
  } catch {
    return text;
  }
}

/** Format a JSON `value` as the text of a form field. Null is the empty string. */
export function formatOptionValue(value) {
  if (value == null) return "";
  return typeof value === "object" ? JSON.stringify(value) : String(value);
}
