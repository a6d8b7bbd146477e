import java.io.BufferedInputStream;
import java.io.ByteArrayInputStream;
import java.io.ByteArrayOutputStream;
import java.io.Closeable;
import java.io.EOFException;
import java.io.IOException;
import java.io.InputStream;
import java.io.OutputStream;
import java.net.InetAddress;
import java.net.Socket;
import java.net.URLDecoder;
import java.net.URLEncoder;
import java.nio.charset.StandardCharsets;
import java.security.GeneralSecurityException;
import java.security.KeyFactory;
import java.security.KeyStore;
import java.security.PrivateKey;
import java.security.cert.Certificate;
import java.security.cert.CertificateFactory;
import java.security.spec.PKCS8EncodedKeySpec;
import java.util.StringJoiner;
import java.util.concurrent.ArrayBlockingQueue;
import java.util.concurrent.ExecutorService;
import java.util.concurrent.RejectedExecutionException;
import java.util.concurrent.ThreadPoolExecutor;
import java.util.concurrent.TimeUnit;
import javax.net.ssl.KeyManagerFactory;
import javax.net.ssl.SSLContext;
import javax.net.ssl.SSLServerSocket;

/** Owns one TLS socket, which carries lines of URL-encoded words, and its unsent lines. */
final class Connection implements Closeable {
  private static final int GREETING_BYTES = 1024;
  private static final int LINE_BYTES = 16 << 20;
  private static final int SILENCE_MILLISECONDS = 60_000;
  private static final int UNSENT_LINES = 100_000;

  final InputStream in;
  final OutputStream out;
  private final Socket socket;
  private final ExecutorService writer =
      new ThreadPoolExecutor(1, 1, 0, TimeUnit.SECONDS, new ArrayBlockingQueue<>(UNSENT_LINES));

  Connection(Socket socket) throws IOException {
    this.socket = socket;
    socket.setTcpNoDelay(true);
    socket.setSoTimeout(SILENCE_MILLISECONDS);
    in = new BufferedInputStream(socket.getInputStream());
    out = socket.getOutputStream();
  }

  /** The key and the certificate are in DER. */
  static SSLServerSocket listen(String host, byte[] key, byte[] certificate)
      throws IOException, GeneralSecurityException {
    PrivateKey parsed = KeyFactory.getInstance("EC").generatePrivate(new PKCS8EncodedKeySpec(key));
    Certificate[] chain = {
      CertificateFactory.getInstance("X.509")
          .generateCertificate(new ByteArrayInputStream(certificate))
    };
    char[] password = "in memory only".toCharArray();
    KeyStore store = KeyStore.getInstance("JKS");
    store.load(null, null);
    store.setKeyEntry("master", parsed, password, chain);
    KeyManagerFactory keys = KeyManagerFactory.getInstance(KeyManagerFactory.getDefaultAlgorithm());
    keys.init(store, password);
    SSLContext context = SSLContext.getInstance("TLS");
    context.init(keys.getKeyManagers(), null, null);
    return (SSLServerSocket)
        context.getServerSocketFactory().createServerSocket(0, 1024, InetAddress.getByName(host));
  }

  /** Reads the first line, which must be short because anyone may send it. */
  String[] greeting() throws IOException {
    return read(GREETING_BYTES);
  }

  String[] read() throws IOException {
    return read(LINE_BYTES);
  }

  private String[] read(int limit) throws IOException {
    ByteArrayOutputStream line = new ByteArrayOutputStream();
    for (int next = in.read(); next != '\n'; next = in.read()) {
      if (next < 0 || line.size() >= limit) {
        throw new EOFException();
      }
      line.write(next);
    }
    String[] words = line.toString("UTF-8").split(" ", -1);
    for (int i = 0; i < words.length; i++) {
      words[i] = URLDecoder.decode(words[i], "UTF-8");
    }
    return words;
  }

  void write(Object... words) throws IOException {
    StringJoiner line = new StringJoiner(" ", "", "\n");
    for (Object word : words) {
      line.add(URLEncoder.encode(String.valueOf(word), "UTF-8"));
    }
    out.write(line.toString().getBytes(StandardCharsets.UTF_8));
  }

  /** Writes from another thread, so that a paused controller cannot hold up the heartbeats. */
  void post(Object... words) {
    try {
      writer.submit(
          () -> {
            write(words);
            return null;
          });
    } catch (RejectedExecutionException closedOrFull) {
      close();
    }
  }

  @Override
  public void close() {
    writer.shutdownNow();
    // Closing a TLS socket waits for a write that is under way, so the caller must not do it.
    new Thread(
            () -> {
              try {
                socket.close();
              } catch (IOException error) {
                System.err.println("cannot close a connection: " + error);
              }
            })
        .start();
  }
}
