import java.io.IOException;
import java.nio.charset.StandardCharsets;
import java.nio.file.Files;
import java.nio.file.Paths;
import java.security.GeneralSecurityException;
import java.security.MessageDigest;
import java.util.concurrent.ExecutorService;
import java.util.concurrent.Executors;
import javax.net.ssl.SSLServerSocket;
import org.apache.hadoop.io.Text;
import org.apache.hadoop.security.Credentials;
import org.apache.hadoop.security.UserGroupInformation;
import org.apache.hadoop.yarn.conf.YarnConfiguration;

/**
 * Ebbtide's ApplicationMaster, which carries out a controller's orders and decides nothing.
 *
 * <p>It is compiled on the node that runs it, against that node's Hadoop, so it may use only Java 8
 * and Hadoop 3.3. {@code link.py} describes the protocol. This class owns the listening socket.
 */
public final class Master {
  private final Credentials secrets = UserGroupInformation.getCurrentUser().getCredentials();
  private final Uploads uploads = new Uploads(Paths.get("uploads"));
  private final Containers containers;

  private Master(Containers containers) throws IOException {
    this.containers = containers;
  }

  public static void main(String[] arguments) {
    try {
      run();
      System.exit(0);
    } catch (Throwable error) {
      // Exit without unregistering. YARN then starts another master, and keeps the containers.
      error.printStackTrace();
      System.exit(1);
    }
  }

  private static void run() throws Exception {
    YarnConfiguration configuration = new YarnConfiguration();
    configuration.setLong(YarnConfiguration.RESOURCEMANAGER_CONNECT_MAX_WAIT_MS, -1);
    configuration.setLong(YarnConfiguration.RESOURCEMANAGER_CONNECT_RETRY_INTERVAL_MS, 1000);
    Containers containers = new Containers(new Launcher(configuration));
    Master master = new Master(containers);
    // Workers run as the same user, and must not find the controller's secret in this directory.
    Files.delete(Paths.get(System.getenv(UserGroupInformation.HADOOP_TOKEN_FILE_LOCATION)));

    String host = System.getenv("NM_HOST");
    SSLServerSocket server = Connection.listen(host, master.secret("key"), master.secret("cert"));
    Heartbeats heartbeats = new Heartbeats(configuration, containers, host, server.getLocalPort());
    // Register before taking orders, because the answer lists the cluster's types of resource.
    heartbeats.register();
    Thread acceptor = new Thread(() -> master.accept(server));
    acceptor.setDaemon(true);
    acceptor.start();
    heartbeats.run();
  }

  private void accept(SSLServerSocket server) {
    ExecutorService threads = Executors.newCachedThreadPool();
    while (true) {
      try {
        Connection connection = new Connection(server.accept());
        threads.execute(() -> serve(connection));
      } catch (IOException error) {
        System.err.println("cannot accept a connection: " + error);
      }
    }
  }

  private void serve(Connection connection) {
    try (Connection closing = connection) {
      String[] request = connection.greeting();
      // A worker's secret lets it download, and nothing else.
      byte[] expected = secret(request[0].equals("get") ? "reader" : "controller");
      if (!MessageDigest.isEqual(expected, request[1].getBytes(StandardCharsets.UTF_8))) {
        connection.write("denied");
      } else if (request[0].equals("get")) {
        uploads.send(request[2], connection);
      } else if (request[0].equals("put")) {
        uploads.receive(request[2], Long.parseLong(request[3]), connection);
      } else if (request[0].equals("lead")) {
        obey(connection, Long.parseLong(request[2]));
      }
    } catch (IOException | GeneralSecurityException | RuntimeException error) {
      // The exception's message is left out, because it may quote a line that has a secret.
      System.err.println("a connection ended with " + error.getClass().getName());
    }
  }

  private void obey(Connection controller, long epoch) throws IOException {
    long newest = containers.follow(controller, epoch);
    if (newest >= epoch) {
      controller.write("stale", newest);
      return;
    }
    try {
      while (true) {
        containers.obey(controller, controller.read());
      }
    } finally {
      containers.lose(controller);
    }
  }

  private byte[] secret(String name) {
    return secrets.getSecretKey(new Text("ebbtide." + name));
  }
}
