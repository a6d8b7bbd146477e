import java.nio.ByteBuffer;
import java.nio.charset.StandardCharsets;
import java.util.Collections;
import java.util.concurrent.ExecutorService;
import java.util.concurrent.Executors;
import java.util.function.Consumer;
import org.apache.hadoop.conf.Configuration;
import org.apache.hadoop.io.DataOutputBuffer;
import org.apache.hadoop.io.Text;
import org.apache.hadoop.security.Credentials;
import org.apache.hadoop.yarn.api.records.Container;
import org.apache.hadoop.yarn.api.records.ContainerLaunchContext;
import org.apache.hadoop.yarn.client.api.NMClient;

/** Owns the threads that start containers on their nodes. */
final class Launcher {
  private final ExecutorService threads = Executors.newFixedThreadPool(25);
  private final Configuration configuration;

  Launcher(Configuration configuration) {
    this.configuration = configuration;
  }

  void launch(Container container, String command, String secret, Consumer<Exception> failed) {
    threads.execute(
        () -> {
          // A client remembers every container that it has started, so each gets its own.
          try (NMClient client = NMClient.createNMClient()) {
            client.cleanupRunningContainersOnStop(false);
            client.init(configuration);
            client.start();
            client.startContainer(container, context(command, secret));
          } catch (Exception error) {
            failed.accept(error);
          }
        });
  }

  private static ContainerLaunchContext context(String command, String secret) throws Exception {
    // YARN copies a container's command and variables into its logs, but not its credentials.
    // These are new credentials, so that the worker gets none of the master's.
    Credentials credentials = new Credentials();
    credentials.addSecretKey(new Text("ebbtide.worker"), secret.getBytes(StandardCharsets.UTF_8));
    DataOutputBuffer buffer = new DataOutputBuffer();
    credentials.writeTokenStorageToStream(buffer);
    ByteBuffer tokens = ByteBuffer.wrap(buffer.getData(), 0, buffer.getLength());
    return ContainerLaunchContext.newInstance(
        null, null, Collections.singletonList(command), null, tokens, null);
  }
}
