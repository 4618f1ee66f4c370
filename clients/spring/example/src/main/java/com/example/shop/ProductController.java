package com.example.shop;

import dev.redisguard.spring.GuardUnavailableException;
import org.springframework.http.HttpStatus;
import org.springframework.http.ResponseEntity;
import org.springframework.web.bind.annotation.ExceptionHandler;
import org.springframework.web.bind.annotation.GetMapping;
import org.springframework.web.bind.annotation.PathVariable;
import org.springframework.web.bind.annotation.PutMapping;
import org.springframework.web.bind.annotation.RequestBody;
import org.springframework.web.bind.annotation.RestController;

@RestController
class ProductController {

    private final Products products;

    ProductController(Products products) {
        this.products = products;
    }

    @GetMapping("/products/{id}")
    ResponseEntity<Product> find(@PathVariable long id) {
        return ResponseEntity.of(products.find(id));
    }

    @PutMapping("/products")
    void save(@RequestBody Product product) {
        products.save(product);
    }

    @ExceptionHandler
    ResponseEntity<String> unavailable(GuardUnavailableException refusal) {
        return ResponseEntity.status(HttpStatus.SERVICE_UNAVAILABLE).body(refusal.getMessage());
    }
}
