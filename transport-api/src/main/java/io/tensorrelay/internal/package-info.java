/// What the API and its engine share. It is exported to the engine alone, and may change at any
/// time.
package io.tensorrelay.internal;
