// A value that JSON holds faithfully is stored as JSON. Any other is "~" and a JSON tree, in which each array starts
// with the name of a type. Decoding builds only the types below and the application's listed classes.
import { isDeepStrictEqual } from "node:util";
import { digest } from "./names.js";
import { invalid } from "./options.js";

/* eslint-disable @typescript-eslint/no-explicit-any -- values are checked as they are walked */
type Class = abstract new (...args: any[]) => unknown;

export interface ClassCodec {
  class: Class;
  /** Entries of another version are reloaded. By default it is a digest of the class's source, or of `decode`. */
  version?: string | number;
  /** Gives any value that can be stored. Without it, an instance is its own fields. */
  encode?: (value: any) => unknown;
  decode?: (stored: any) => unknown;
}
export type Classes = Record<string, Class | ClassCodec>;
type Type = ClassCodec & { name: string };

const isScalar = (node: unknown) => typeof node !== "object" || node === null;

/** As Reflect.ownKeys, which is several times slower. */
function ownKeys(value: object): PropertyKey[] {
  const [names, symbols] = [Object.getOwnPropertyNames(value), Object.getOwnPropertySymbols(value)];
  return symbols.length ? [...names, ...symbols] : names;
}

const base64 = (view: ArrayBufferView) => Buffer.from(view.buffer, view.byteOffset, view.byteLength).toString("base64");
// The copy keeps a value out of the pool that Buffers share.
const bytes = (text: string) => new Uint8Array(Buffer.from(text, "base64")).buffer;
const INTEGERS = [Int8Array, Uint8Array, Uint8ClampedArray, Int16Array, Uint16Array, Int32Array, Uint32Array];
const VIEWS: (new (buffer: ArrayBuffer) => ArrayBufferView)[] = [Float32Array, Float64Array, DataView, ...INTEGERS];
VIEWS.push(BigInt64Array, BigUint64Array);

const BUILT_IN: ClassCodec[] = [
  { class: Date, encode: (date) => date.getTime(), decode: (ms) => new Date(ms) },
  { class: Map, encode: (map) => [...map], decode: (entries) => new Map(entries) },
  { class: Set, encode: (set) => [...set], decode: (items) => new Set(items) },
  { class: RegExp, encode: (it) => [it.source, it.flags], decode: ([source, flags]) => new RegExp(source, flags) },
  { class: URL, encode: String, decode: (text) => new URL(text) },
  { class: Buffer, encode: base64, decode: (text) => Buffer.from(String(text), "base64") },
  { class: ArrayBuffer, encode: (buffer) => base64(new DataView(buffer)), decode: (text) => bytes(String(text)) },
  ...VIEWS.map((View) => ({ class: View, encode: base64, decode: (text: string) => new View(bytes(String(text))) })),
];

/** Private fields, as written or as compilers rewrite them, and the inner state of a built-in parent. */
const HIDDEN_STATE = /\.#[\p{L}_$]|[cC]lassPrivateField|__private(Add|Get|Set)|\.[gs]et\(this[,)]|\[native code\]/u;

function listed(name: string, entry: Class | ClassCodec): Type {
  const codec = typeof entry === "function" ? { class: entry } : entry;
  if (typeof codec?.class !== "function" || typeof codec.encode !== typeof codec.decode) {
    invalid(`classes.${name}`, "a class, or { class, encode, decode }", entry);
  }
  let source = "";
  for (let it = codec.class.prototype; it && it !== Object.prototype; it = Object.getPrototypeOf(it)) {
    source += String(it.constructor);
  }
  if (!codec.encode && HIDDEN_STATE.test(source)) {
    throw new TypeError(`classes.${name} has state outside its fields, so list it as { class, encode, decode }`);
  }
  return { ...codec, name: `.${name}`, version: codec.version ?? digest(String(codec.decode ?? source)).slice(0, 8) };
}

export class Codec {
  #byName = new Map<string, Type>();
  #byPrototype = new Map<unknown, Type>();

  constructor(classes: Classes = {}) {
    if (Array.isArray(classes)) invalid("classes", "an object, such as { Product }", classes);
    const own = Object.entries(classes).map(([name, entry]) => listed(name, entry));
    for (const type of [...BUILT_IN.map((it) => ({ ...it, name: it.class.name, version: 0 })), ...own]) {
      this.#byName.set(type.name, type);
      this.#byPrototype.set(type.class.prototype, type);
    }
  }

  /** Throws unless decoding would give an equal value. A key has no versions, since it must outlast a deploy. */
  encode(value: unknown, versioned = true): string {
    let [isJson, needsProof] = [true, false];
    const parents: object[] = [];
    const typed = (...node: unknown[]) => ((isJson = false), node);
    const fields = (value: any) => {
      const [names, copy] = [Object.keys(value), { ...value }];
      if (names.length !== ownKeys(value).length) throw new TypeError("it has a hidden or symbol property");
      for (const name of names) copy[name] = walk(copy[name]);
      return copy;
    };
    const object = (value: any) => {
      const prototype = Object.getPrototypeOf(value);
      if (prototype === Object.prototype) return fields(value);
      if (prototype === null) return typed("bare", fields(value));
      if (prototype === Array.prototype && Array.isArray(value)) {
        const names = ownKeys(value);
        if (names.length === value.length + 1 && names.at(-1) === "length") return ["array", ...value.map(walk)];
        return typed("sparse", fields({ ...value }), value.length);
      }
      const type = this.#byPrototype.get(prototype);
      if (!type) throw new TypeError(`its class ${prototype.constructor?.name} is not listed in the option "classes"`);
      // Of these types, only a Date without properties is sure to come back equal.
      needsProof ||= type.name !== "Date" || ownKeys(value).length > 0;
      const node = typed(type.name, type.encode ? walk(type.encode(value)) : fields(value));
      if (type.version && versioned) node.push(type.version);
      return node;
    };
    const walk = (value: any): unknown => {
      if (value === null || typeof value === "string" || typeof value === "boolean") return value;
      if (value === undefined) return typed("undefined");
      if (typeof value === "bigint") return typed("bigint", String(value));
      if (Object.is(value, -0)) return typed("number", "-0");
      if (typeof value === "number") return Number.isFinite(value) ? value : typed("number", String(value));
      if (typeof value !== "object") throw new TypeError(`it holds a ${typeof value}`);
      if (parents.includes(value)) return typed("parent", parents.length - parents.indexOf(value));
      parents.push(value);
      const node = object(value);
      parents.pop();
      return node;
    };
    const tree = walk(value);
    if (isJson) return JSON.stringify(value);
    const text = `~${JSON.stringify(tree)}`;
    if (needsProof && !isDeepStrictEqual(this.#build(JSON.parse(text.slice(1)), [], versioned), value)) {
      throw new TypeError("it would not come back equal");
    }
    return text;
  }

  decode(text: string): unknown {
    return text[0] === "~" ? this.#build(JSON.parse(text.slice(1)), [], true) : JSON.parse(text);
  }

  /** It uses up `node`. `parents` has no object for a type that is built after its contents. */
  #build(node: any, parents: (object | undefined)[], versioned: boolean): unknown {
    if (isScalar(node)) return node;
    if (!Array.isArray(node)) return this.#buildFields(node, node, parents, versioned);
    const [name, content, extra] = node;
    if (name === "array") {
      const items = node.slice(1);
      parents.push(items);
      for (let n = 0; n < items.length; n++) items[n] = this.#build(items[n], parents, versioned);
      return parents.pop();
    }
    if (name === "undefined") return undefined;
    if (name === "bigint") return BigInt(content);
    if (name === "number") return Number(content);
    if (name === "sparse") return this.#buildFields(new Array(Number(extra)), content, parents, versioned);
    if (name === "bare") return this.#buildFields(Object.create(null), content, parents, versioned);
    if (name === "parent" && parents.at(-content)) return parents.at(-content);
    if (name === "parent") throw new TypeError("it has a cycle through a Map, a Set or a class with a decode");
    const type = this.#byName.get(name);
    if (!type || (versioned && (type.version || undefined) !== extra)) {
      throw new TypeError("it holds a class that is not listed, or another version of one");
    }
    if (!type.decode) return this.#buildFields(Object.create(type.class.prototype), content, parents, versioned);
    return type.decode(isScalar(content) ? content : this.#build(content, [...parents, undefined], versioned));
  }

  /** A plain object is its own target. */
  #buildFields(target: any, fields: any, parents: (object | undefined)[], versioned: boolean): unknown {
    parents.push(target);
    for (const name of Object.keys(fields)) {
      const field = fields[name];
      if (target === fields && isScalar(field)) continue;
      const value = this.#build(field, parents, versioned);
      // An assignment could call an inherited setter, such as that of __proto__.
      if (target === fields || !(name in target)) target[name] = value;
      else Object.defineProperty(target, name, { value, writable: true, enumerable: true, configurable: true });
    }
    return parents.pop();
  }
}
