package io.tensorrelay.reactive.route;

import io.tensorrelay.Transport;
import io.tensorrelay.tensor.Device;
import java.util.List;

/// The routes that two ranks agreed on, and how they are reported. Both may be the same.
public record Routes(Route host, Transport hostTransport, Route device, Transport deviceTransport) {
  public static Routes single(Route route, Transport transport) {
    return new Routes(route, transport, route, transport);
  }

  public Route of(Device source) {
    return source.isGpu() ? device : host;
  }

  public Transport transportOf(Device source) {
    return source.isGpu() ? deviceTransport : hostTransport;
  }

  /// Each route once, by index.
  public List<Route> distinct() {
    return host.equals(device) ? List.of(host) : List.of(host, device);
  }
}
