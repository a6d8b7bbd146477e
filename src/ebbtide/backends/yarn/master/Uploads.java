import java.io.EOFException;
import java.io.File;
import java.io.IOException;
import java.io.OutputStream;
import java.math.BigInteger;
import java.nio.file.Files;
import java.nio.file.Path;
import java.nio.file.StandardCopyOption;
import java.security.DigestOutputStream;
import java.security.GeneralSecurityException;
import java.security.MessageDigest;
import java.util.concurrent.TimeUnit;

/** Owns the files that the controller has sent for the workers. Each is named by its SHA-256. */
final class Uploads {
  /** The controller offers a file again within an hour, for as long as it needs it. */
  private static final long KEPT_MILLISECONDS = TimeUnit.DAYS.toMillis(1);

  private final Path directory;

  Uploads(Path directory) throws IOException {
    this.directory = Files.createDirectories(directory);
  }

  void receive(String digest, long size, Connection controller)
      throws IOException, GeneralSecurityException {
    Path target = path(digest);
    if (target.toFile().setLastModified(System.currentTimeMillis())) {
      controller.write("stored");
      return;
    }
    prune();
    controller.write("send");
    Path partial = Files.createTempFile(directory, "partial", "");
    try {
      if (copy(controller, size, partial).equals(new BigInteger(digest, 16))) {
        Files.move(partial, target, StandardCopyOption.ATOMIC_MOVE);
        controller.write("stored");
      } else {
        controller.write("changed");
      }
    } finally {
      Files.deleteIfExists(partial);
    }
  }

  void send(String digest, Connection worker) throws IOException {
    Files.copy(path(digest), worker.out);
  }

  /** Returns the digest of what arrived. */
  private static BigInteger copy(Connection from, long size, Path target)
      throws IOException, GeneralSecurityException {
    MessageDigest digest = MessageDigest.getInstance("SHA-256");
    byte[] buffer = new byte[1 << 16];
    try (OutputStream file = new DigestOutputStream(Files.newOutputStream(target), digest)) {
      for (long left = size; left > 0; ) {
        int count = from.in.read(buffer, 0, (int) Math.min(left, buffer.length));
        if (count < 0) {
          throw new EOFException();
        }
        file.write(buffer, 0, count);
        left -= count;
      }
    }
    return new BigInteger(1, digest.digest());
  }

  private void prune() {
    for (File file : directory.toFile().listFiles()) {
      if (System.currentTimeMillis() - file.lastModified() > KEPT_MILLISECONDS) {
        file.delete();
      }
    }
  }

  private Path path(String digest) throws IOException {
    if (!digest.matches("[0-9a-f]{64}")) {
      throw new IOException("not a digest");
    }
    return directory.resolve(digest);
  }
}
