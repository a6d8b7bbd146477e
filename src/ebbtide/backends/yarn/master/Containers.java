import java.io.IOException;
import java.util.ArrayList;
import java.util.HashMap;
import java.util.HashSet;
import java.util.List;
import java.util.Map;
import java.util.Set;
import java.util.StringJoiner;
import java.util.concurrent.TimeUnit;
import org.apache.hadoop.yarn.api.protocolrecords.AllocateRequest;
import org.apache.hadoop.yarn.api.protocolrecords.AllocateResponse;
import org.apache.hadoop.yarn.api.records.Container;
import org.apache.hadoop.yarn.api.records.ContainerExitStatus;
import org.apache.hadoop.yarn.api.records.ContainerId;
import org.apache.hadoop.yarn.api.records.ContainerStatus;
import org.apache.hadoop.yarn.api.records.PreemptionContainer;
import org.apache.hadoop.yarn.api.records.PreemptionMessage;
import org.apache.hadoop.yarn.api.records.Resource;
import org.apache.hadoop.yarn.api.records.ResourceInformation;
import org.apache.hadoop.yarn.api.records.ResourceRequest;

/** Owns what the controller wants, what YARN has granted, and which controller is obeyed. */
final class Containers {
  /** An application with no controller and no container gives its own container back after this. */
  private static final long ABANDONED_NANOSECONDS = TimeUnit.MINUTES.toNanos(10);

  private final Launcher launcher;
  private final Map<String, Integer> numbers = new HashMap<>();
  private final Map<Integer, Demand> demands = new HashMap<>();
  private final Map<ContainerId, Container> unlaunched = new HashMap<>();
  private final Set<ContainerId> launched = new HashSet<>();
  private final Set<ContainerId> releasing = new HashSet<>();
  /** An exit is repeated to each new controller, until one of them has it forgotten. */
  private final Map<ContainerId, Runnable> exits = new HashMap<>();

  private Connection controller;
  private long epoch;
  private long neededAt = System.nanoTime();
  private boolean dismissed;
  private boolean changed;

  Containers(Launcher launcher) {
    this.launcher = launcher;
  }

  /** Obeys this controller alone, if its epoch is above all earlier ones. Returns their highest. */
  synchronized long follow(Connection candidate, long its) {
    long highest = epoch;
    if (its > highest) {
      lose(controller);
      controller = candidate;
      epoch = its;
      dismissed = false;
      tell("following");
      exits.values().forEach(Runnable::run);
      wake();
    }
    return highest;
  }

  /** Withdraws what a controller asked for, since no other would launch anything in it. */
  synchronized void lose(Connection lost) {
    if (lost != null && lost == controller) {
      controller.close();
      controller = null;
      demands.values().forEach(demand -> demand.total = demand.granted = 0);
      for (ContainerId id : new ArrayList<>(unlaunched.keySet())) {
        exited(id, ContainerExitStatus.ABORTED, "the controller went away before launching it");
        release(id);
      }
      wake();
    }
  }

  synchronized void obey(Connection sender, String[] order) throws IOException {
    if (sender != controller) {
      throw new IOException("the controller was deposed");
    }
    switch (order[0]) {
      case "want":
        want(order[1], Integer.parseInt(order[2]), Integer.parseInt(order[3]));
        break;
      case "launch":
        launch(ContainerId.fromString(order[1]), order[2], order[3]);
        break;
      case "release":
        release(ContainerId.fromString(order[1]));
        break;
      case "forget":
        launched.remove(ContainerId.fromString(order[1]));
        exits.remove(ContainerId.fromString(order[1]));
        break;
      case "finish":
        dismissed = true;
        wake();
        break;
      case "beat":
        break;
      default:
        throw new IOException("unknown order");
    }
  }

  private void want(String shape, int rank, int total) {
    try {
      int number = numbers.computeIfAbsent(shape, key -> unusedFrom(rank));
      demands.computeIfAbsent(number, key -> new Demand(shape, key)).total = total;
      wake();
    } catch (IllegalArgumentException unknownResource) {
      tell("refused", shape, unknownResource.getMessage());
    }
  }

  private int unusedFrom(int number) {
    return numbers.containsValue(number) ? unusedFrom(number + 1) : number;
  }

  private void launch(ContainerId id, String command, String secret) {
    Container container = unlaunched.remove(id);
    if (container != null) {
      launched.add(id);
      launcher.launch(container, command, secret, error -> failed(id, error));
    }
  }

  private synchronized void failed(ContainerId id, Exception error) {
    exited(id, ContainerExitStatus.INVALID, "its node did not start it: " + error.getMessage());
    release(id);
  }

  private void release(ContainerId id) {
    unlaunched.remove(id);
    releasing.add(id);
    wake();
  }

  private void exited(ContainerId id, int status, String diagnostics) {
    if (launched.remove(id) | unlaunched.remove(id) != null) {
      // The report gives the exit's age, since the controller's clock may differ from this one.
      long at = System.nanoTime();
      exits.put(id, () -> tell("exited", id, status, diagnostics, (System.nanoTime() - at) / 1e9));
      exits.get(id).run();
    }
  }

  /** Takes in the containers of earlier masters, at a registration or with a heartbeat. */
  synchronized void adopt(List<Container> containers) {
    for (Container container : containers) {
      if (!unlaunched.containsKey(container.getId())) {
        launched.add(container.getId());
      }
    }
  }

  /** A ResourceManager that has restarted knows of no request. */
  synchronized void forgetRequests() {
    demands.values().forEach(demand -> demand.asked = 0);
  }

  /** Has one shape's request at most, so that a refusal can only be about that shape. */
  synchronized AllocateRequest nextRequest(int responseId) {
    List<ResourceRequest> requests = new ArrayList<>();
    changed = false;
    for (Demand demand : demands.values()) {
      if (demand.asked != demand.missing()) {
        if (requests.isEmpty()) {
          requests.add(demand.request());
        } else {
          changed = true;
        }
      }
    }
    return AllocateRequest.newInstance(responseId, 0, requests, new ArrayList<>(releasing), null);
  }

  synchronized void refused(AllocateRequest request, String reason) {
    for (ResourceRequest each : request.getAskList()) {
      Demand demand = demands.get(each.getPriority().getPriority());
      demand.total = demand.granted;
      tell("refused", demand.name, reason);
    }
  }

  synchronized void answered(AllocateRequest request, AllocateResponse response) {
    releasing.removeAll(request.getReleaseList());
    for (ResourceRequest each : request.getAskList()) {
      demands.get(each.getPriority().getPriority()).asked = each.getNumContainers();
    }
    adopt(response.getContainersFromPreviousAttempts());
    response.getAllocatedContainers().forEach(this::granted);
    for (ContainerStatus status : response.getCompletedContainersStatuses()) {
      exited(status.getContainerId(), status.getExitStatus(), status.getDiagnostics());
    }
    if (!response.getUpdatedNodes().isEmpty()) {
      tell("nodes");
    }
    Resource room = response.getAvailableResources();
    tell("beat", preempted(response.getPreemptionMessage()), room == null ? "" : format(room));
  }

  private void granted(Container container) {
    Demand demand = demands.get(container.getPriority().getPriority());
    if (demand != null) {
      demand.asked = Math.max(demand.asked - 1, 0);
    }
    if (demand == null || demand.missing() == 0) {
      release(container.getId());
      return;
    }
    demand.granted++;
    unlaunched.put(container.getId(), container);
    String web = container.getNodeHttpAddress();
    tell("granted", demand.name, container.getId(), container.getNodeId(), web);
  }

  /** Waits until the next heartbeat is due, which is soon while a request is open. */
  synchronized void pause() throws InterruptedException {
    if (!changed) {
      wait(demands.values().stream().anyMatch(demand -> demand.asked > 0) ? 200 : 1000);
    }
  }

  synchronized boolean areDone() {
    if (controller != null || !launched.isEmpty()) {
      neededAt = System.nanoTime();
    }
    return launched.isEmpty()
        && (dismissed || System.nanoTime() - neededAt > ABANDONED_NANOSECONDS);
  }

  private void wake() {
    changed = true;
    notifyAll();
  }

  private void tell(Object... words) {
    if (controller != null) {
      controller.post(words);
    }
  }

  private static String preempted(PreemptionMessage message) {
    Set<PreemptionContainer> named = new HashSet<>();
    if (message != null && message.getContract() != null) {
      named.addAll(message.getContract().getContainers());
    }
    if (message != null && message.getStrictContract() != null) {
      named.addAll(message.getStrictContract().getContainers());
    }
    StringJoiner ids = new StringJoiner(",");
    named.forEach(container -> ids.add(container.getId().toString()));
    return ids.toString();
  }

  private static String format(Resource resource) {
    StringJoiner amounts = new StringJoiner(",");
    for (ResourceInformation each : resource.getResources()) {
      amounts.add(each.getName() + "=" + each.getValue());
    }
    return amounts.toString();
  }
}
