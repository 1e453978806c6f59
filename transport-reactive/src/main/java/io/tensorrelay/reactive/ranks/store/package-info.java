/// A client and a server for the protocol of PyTorch's `TCPStore`.
package io.tensorrelay.reactive.ranks.store;
