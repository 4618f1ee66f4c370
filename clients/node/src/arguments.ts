/** No default and no rest, so that `length` counts them all. */
const PLAIN_PARAMETERS = /^([\w$\s]*\([\w$\s,:{}[\]]*\)|[\w$\s]+=>)/;
const THREE_PARAMETERS = /^[\w$\s]*\(([^,()]*,){2}\s*[^\s)]/;

const isFromMap = ([item, index, list, ...rest]: unknown[]) =>
  typeof index === "number" && Array.isArray(list) && index in list && Object.is(list[index], item) && !rest.length;

/**
 * Keeps stray arguments out of a key, which no invalidation would then name. `ids.map(product)` adds an index and the
 * array. Those are dropped if the loader cannot see them; any others may be meant to tell calls apart.
 */
export function withoutStrays<Args extends unknown[]>(name: string, loader: (...args: Args) => unknown) {
  const source = Function.prototype.toString.call(loader);
  const isLengthExact = PLAIN_PARAMETERS.test(source) && !/\barguments\b|\[native code]/.test(source);
  const { length } = loader;
  return (args: Args): Args => {
    if (args.length <= length) return args;
    if (isFromMap(args) && !THREE_PARAMETERS.test(source)) {
      if (isLengthExact && length === 1) return [args[0]] as Args;
    } else if (!isLengthExact || args.slice(length).every((arg) => arg === undefined)) {
      return args;
    }
    throw new TypeError(
      `${JSON.stringify(name)} got arguments that its loader does not name. ` +
        "Add them to its parameters, or leave them out, as in ids.map((id) => product(id))",
    );
  };
}
