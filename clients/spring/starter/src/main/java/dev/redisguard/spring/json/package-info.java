/**
 * JSON, once for each generation of Jackson. It is not the application's mapper, which is set up for its API: a hit
 * must equal the load, so every field is stored, and a value with other fields is refused.
 */
package dev.redisguard.spring.json;
