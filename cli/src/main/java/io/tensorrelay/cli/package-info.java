/// The `tensor-relay` command line.
package io.tensorrelay.cli;
