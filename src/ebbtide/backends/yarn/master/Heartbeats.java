import java.io.IOException;
import java.util.List;
import org.apache.hadoop.conf.Configuration;
import org.apache.hadoop.io.Text;
import org.apache.hadoop.security.UserGroupInformation;
import org.apache.hadoop.yarn.api.ApplicationMasterProtocol;
import org.apache.hadoop.yarn.api.protocolrecords.AllocateRequest;
import org.apache.hadoop.yarn.api.protocolrecords.AllocateResponse;
import org.apache.hadoop.yarn.api.protocolrecords.FinishApplicationMasterRequest;
import org.apache.hadoop.yarn.api.protocolrecords.RegisterApplicationMasterRequest;
import org.apache.hadoop.yarn.api.protocolrecords.RegisterApplicationMasterResponse;
import org.apache.hadoop.yarn.api.records.FinalApplicationStatus;
import org.apache.hadoop.yarn.api.records.NMToken;
import org.apache.hadoop.yarn.api.records.Token;
import org.apache.hadoop.yarn.client.ClientRMProxy;
import org.apache.hadoop.yarn.client.api.NMTokenCache;
import org.apache.hadoop.yarn.exceptions.ApplicationMasterNotRegisteredException;
import org.apache.hadoop.yarn.exceptions.InvalidResourceRequestException;
import org.apache.hadoop.yarn.exceptions.YarnException;
import org.apache.hadoop.yarn.security.AMRMTokenIdentifier;
import org.apache.hadoop.yarn.util.ConverterUtils;
import org.apache.hadoop.yarn.util.resource.ResourceUtils;

/**
 * Owns the conversation with the ResourceManager.
 *
 * <p>Hadoop's AMRMClient is not used, because it repeats a refused request with every heartbeat.
 * One impossible profile would then stop all the pools.
 */
final class Heartbeats {
  private final Configuration configuration;
  private final Containers containers;
  private final ApplicationMasterProtocol manager;
  private final RegisterApplicationMasterRequest registration;
  private int responseId;

  Heartbeats(Configuration configuration, Containers containers, String host, int port)
      throws IOException {
    this.configuration = configuration;
    this.containers = containers;
    manager = ClientRMProxy.createRMProxy(configuration, ApplicationMasterProtocol.class);
    registration = RegisterApplicationMasterRequest.newInstance(host, port, "");
  }

  void run() throws IOException, YarnException, InterruptedException {
    while (!containers.areDone()) {
      AllocateRequest request = containers.nextRequest(responseId);
      try {
        AllocateResponse response = manager.allocate(request);
        responseId = response.getResponseId();
        keep(response.getNMTokens());
        renew(response.getAMRMToken());
        containers.answered(request, response);
      } catch (ApplicationMasterNotRegisteredException restarted) {
        register();
      } catch (InvalidResourceRequestException error) {
        containers.refused(request, error.getMessage());
      }
      containers.pause();
    }
    FinishApplicationMasterRequest finish =
        FinishApplicationMasterRequest.newInstance(FinalApplicationStatus.SUCCEEDED, "", "");
    while (!manager.finishApplicationMaster(finish).getIsUnregistered()) {
      Thread.sleep(100);
    }
  }

  void register() throws IOException, YarnException {
    RegisterApplicationMasterResponse response = manager.registerApplicationMaster(registration);
    responseId = 0;
    // This node's own files may not list the cluster's custom resources.
    ResourceUtils.reinitializeResources(response.getResourceTypes());
    keep(response.getNMTokensFromPreviousAttempts());
    containers.adopt(response.getContainersFromPreviousAttempts());
    containers.forgetRequests();
  }

  private static void keep(List<NMToken> tokens) {
    for (NMToken each : tokens) {
      NMTokenCache.setNMToken(each.getNodeId().toString(), each.getToken());
    }
  }

  /** The ResourceManager changes its key daily, and then hands out a new token. */
  private void renew(Token token) throws IOException {
    if (token != null) {
      // A token replaces the one that was added with the same service, which is the empty one.
      org.apache.hadoop.security.token.Token<AMRMTokenIdentifier> converted =
          ConverterUtils.convertFromYarn(token, new Text(token.getService()));
      UserGroupInformation.getCurrentUser().addToken(converted);
      converted.setService(ClientRMProxy.getAMRMTokenService(configuration));
    }
  }
}
