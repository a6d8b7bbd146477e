scheduler:
  priorities:
    - {name: AvoidNodeLabel, weight: 10, args: {label: lifecycle, value: spot}}
    - LowestOrdinalPriority
workers:
  - {name: w-0, capacity: 4, labels: {lifecycle: spot}}
  - {name: w-1, capacity: 4, labels: {lifecycle: on-demand}}
tenants:
  - {name: orders, vreplicas: 5}
  - {name: backfill, vreplicas: 2, node_selector: {lifecycle: spot}}
