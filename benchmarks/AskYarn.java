import java.io.BufferedReader;
import java.io.InputStreamReader;
import java.util.ArrayList;
import java.util.List;
import org.apache.hadoop.security.UserGroupInformation;
import org.apache.hadoop.yarn.api.records.ApplicationId;
import org.apache.hadoop.yarn.api.records.ApplicationSubmissionContext;
import org.apache.hadoop.yarn.api.records.ContainerLaunchContext;
import org.apache.hadoop.yarn.api.records.NodeReport;
import org.apache.hadoop.yarn.api.records.NodeState;
import org.apache.hadoop.yarn.api.records.Priority;
import org.apache.hadoop.yarn.api.records.Resource;
import org.apache.hadoop.yarn.api.records.YarnApplicationAttemptState;
import org.apache.hadoop.yarn.client.api.AMRMClient;
import org.apache.hadoop.yarn.client.api.AMRMClient.ContainerRequest;
import org.apache.hadoop.yarn.client.api.YarnClient;
import org.apache.hadoop.yarn.conf.YarnConfiguration;
import org.apache.hadoop.yarn.util.Records;

/**
 * The floor for schedulers.py: a running application that asks YARN with Hadoop's own client.
 *
 * <p>It takes all but 1.5 GiB of each node, so that later requests stay pending. Each line of its
 * input then gives the number of containers to ask for.
 */
public class AskYarn {
  public static void main(String[] arguments) throws Exception {
    YarnClient yarn = YarnClient.createYarnClient();
    yarn.init(new YarnConfiguration());
    yarn.start();
    ApplicationSubmissionContext context =
        yarn.createApplication().getApplicationSubmissionContext();
    context.setUnmanagedAM(true);
    context.setAMContainerSpec(Records.newRecord(ContainerLaunchContext.class));
    ApplicationId id = yarn.submitApplication(context);
    while (yarn.getApplicationAttempts(id).get(0).getYarnApplicationAttemptState()
        != YarnApplicationAttemptState.LAUNCHED) {
      Thread.sleep(100);
    }
    UserGroupInformation.getCurrentUser().addToken(yarn.getAMRMToken(id));

    AMRMClient<ContainerRequest> client = AMRMClient.createAMRMClient();
    client.init(new YarnConfiguration());
    client.start();
    client.registerApplicationMaster("", 0, "");
    List<NodeReport> nodes = new ArrayList<>(yarn.getNodeReports(NodeState.RUNNING));
    nodes.sort((one, other) -> other.getCapability().compareTo(one.getCapability()));
    for (NodeReport node : nodes) {
      ContainerRequest most = request(node.getCapability().getMemorySize() - 1536);
      client.addContainerRequest(most);
      while (client.allocate(0).getAllocatedContainers().isEmpty()) {
        Thread.sleep(100);
      }
      client.removeContainerRequest(most);
    }
    System.out.println("ready");

    List<ContainerRequest> asked = new ArrayList<>();
    BufferedReader input = new BufferedReader(new InputStreamReader(System.in));
    for (String line = input.readLine(); line != null; line = input.readLine()) {
      asked.forEach(client::removeContainerRequest);
      asked.clear();
      while (asked.size() < Integer.parseInt(line)) {
        asked.add(request(2048));
      }
      asked.forEach(client::addContainerRequest);
      client.allocate(0);
    }
    System.exit(0);
  }

  /** YARN keeps one size for each priority, so each size needs its own. */
  private static ContainerRequest request(long mebibytes) {
    return new ContainerRequest(
        Resource.newInstance(mebibytes, 1), null, null, Priority.newInstance((int) mebibytes));
  }
}
