/// The soak of clients and servers.
package io.tensorrelay.benchmarks.soak.services;
