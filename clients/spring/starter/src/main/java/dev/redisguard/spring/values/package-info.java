/**
 * Stores values so that a hit equals its load.
 *
 * <p>The default codec is Kryo with a closed set of serializers. Kryo's own choose by supertype, and so drop the fields
 * of a collection's subclass; they also set fields without checking their types, which an entry must not be able to
 * use. Here a class is one of a few known JDK classes, or is copied field by field, or goes through JDK serialization
 * if it has hooks for that or is closed to reflection. Whatever the codec, a value is read back and compared before it
 * is stored.
 */
package dev.redisguard.spring.values;
