import java.util.Set;
import java.util.TreeSet;
import org.apache.hadoop.yarn.api.records.Priority;
import org.apache.hadoop.yarn.api.records.Resource;
import org.apache.hadoop.yarn.api.records.ResourceRequest;
import org.apache.hadoop.yarn.util.resource.ResourceUtils;

/** Owns the counts of one shape of container. Its number is its priority and its request's id. */
final class Demand {
  /** What the controller calls the shape, such as memory-mb=2048,vcores=1. */
  final String name;
  /** How many the present controller has asked for in all, including those granted since. */
  int total;
  int granted;
  /** How many the ResourceManager still has on its books. */
  int asked;

  private final int number;
  private final Resource shape = Resource.newInstance(0, 0);

  /** Throws IllegalArgumentException if the cluster has no such type of resource. */
  Demand(String name, int number) {
    this.name = name;
    this.number = number;
    for (String amount : name.split(",")) {
      String[] parts = amount.split("=");
      Set<String> types = new TreeSet<>(ResourceUtils.getResourceTypes().keySet());
      if (!types.contains(parts[0])) {
        throw new IllegalArgumentException(
            "it has no resource type " + parts[0] + ", only " + String.join(", ", types));
      }
      shape.setResourceValue(parts[0], Long.parseLong(parts[1]));
    }
  }

  int missing() {
    return Math.max(total - granted, 0);
  }

  ResourceRequest request() {
    return ResourceRequest.newBuilder()
        .priority(Priority.newInstance(number))
        .allocationRequestId(number)
        .resourceName(ResourceRequest.ANY)
        // YARN checks even a withdrawal's shape, which may have come to exceed its maximum.
        .capability(missing() > 0 ? Resource.newInstance(shape) : Resource.newInstance(1, 1))
        .numContainers(missing())
        .build();
  }
}
