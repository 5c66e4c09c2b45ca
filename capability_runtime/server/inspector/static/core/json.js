// JSON in which a whole number too large for a double, such as an id, keeps all of its digits.

const LONG_NUMBER = /(?<![\d.])\d{16,}(?![\d.])/;

export function parse(text) {
  if (!JSON.rawJSON || !LONG_NUMBER.test(text)) return JSON.parse(text);
  return JSON.parse(text, (_, value, { source }) =>
    typeof value === "number" && !Number.isSafeInteger(value) && /^-?\d+$/.test(source)
      ? JSON.rawJSON(source)
      : value,
  );
}

export const pretty = (value) => JSON.stringify(value, null, 2);
export const same = (a, b) => JSON.stringify(a) === JSON.stringify(b);
export const isNumber = (value) => typeof value === "number" || !!JSON.isRawJSON?.(value);
export const isObject = (value) =>
  value !== null && typeof value === "object" && !Array.isArray(value) && !isNumber(value);

/** The object or list that a text holds, or else the text. */
export function unpacked(text) {
  try {
    return typeof text === "string" && /^\s*[[{]/.test(text) ? parse(text) : text;
  } catch {
    return text;
  }
}
