package io.tensorrelay.reactive.channel.mapped;

import io.tensorrelay.error.NativeFailureException;
import io.tensorrelay.reactive.engine.channel.ChannelContext;
import io.tensorrelay.reactive.engine.channel.Trial;
import io.tensorrelay.reactive.engine.memory.Slab;
import io.tensorrelay.reactive.engine.wire.Fields;
import io.tensorrelay.spi.Accelerator;
import io.tensorrelay.spi.MappingTransport;
import java.lang.foreign.MemorySegment;
import java.security.SecureRandom;
import java.util.Arrays;
import java.util.HexFormat;
import java.util.Map;

/// Tries a back end's [MappingTransport]. Each side reads random bytes out of the other's memory,
/// since host names would prove nothing.
public final class MappingTrial {
  private static final SecureRandom RANDOM = new SecureRandom();
  private static final HexFormat HEX = HexFormat.of();
  private static final int PROBE_BYTES = 32;

  private MappingTrial() {}

  /// It overwrites the start of `slab`.
  public static Mapper run(MappingTransport mapping, Slab slab, ChannelContext context, Trial trial)
      throws Trial.Unavailable {
    Accelerator gpu = context.memories().gpu();

    Fields peer =
        trial.exchange(() -> {
          byte[] probe = new byte[PROBE_BYTES];
          RANDOM.nextBytes(probe);
          gpu.write(slab.address(), MemorySegment.ofArray(probe));
          return Map.of(
              "handle",
              HEX.formatHex(mapping.export(slab.address(), slab.byteSize())),
              "probe",
              HEX.formatHex(probe));
        });
    trial.confirm(() -> {
      byte[] seen = new byte[PROBE_BYTES];
      try (MappingTransport.Mapping theirs = mapping.open(peer.bytes("handle"), PROBE_BYTES)) {
        gpu.read(theirs.address(), MemorySegment.ofArray(seen));
      }
      if (!Arrays.equals(seen, peer.bytes("probe"))) {
        throw new NativeFailureException("the peer's handle opened other memory");
      }
      return Map.of();
    });
    return Mapper.device(mapping, context.memories());
  }
}
