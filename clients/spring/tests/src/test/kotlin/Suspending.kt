package dev.redisguard.tests

import java.util.concurrent.CompletableFuture
import java.util.concurrent.atomic.AtomicInteger
import kotlinx.coroutines.async
import kotlinx.coroutines.awaitAll
import kotlinx.coroutines.future.await
import kotlinx.coroutines.runBlocking
import org.springframework.cache.annotation.Cacheable

/** A cached function that suspends. */
open class Suspending {

    data class Row(val text: String, val load: Int) {
        val shouted by lazy { text.uppercase() }
    }

    private val loads = AtomicInteger()

    @Cacheable(cacheNames = ["items"], key = "#id")
    open suspend fun find(id: Long, body: CompletableFuture<String>): Row = Row(body.await(), loads.incrementAndGet())
}

/** Calls it from several coroutines that share this thread. */
fun findTogether(cache: Suspending, id: Long, callers: Int, body: CompletableFuture<String>): List<Suspending.Row> =
    runBlocking { List(callers) { async { cache.find(id, body) } }.awaitAll() }
