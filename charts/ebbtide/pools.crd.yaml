---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: pools.autoscaling.ebbtide
spec:
  group: autoscaling.ebbtide
  scope: Namespaced
  names:
    kind: Pool
    plural: pools
    singular: pool
  versions:
  - name: v1alpha1
    served: true
    storage: true
    subresources:
      status: {}
    additionalPrinterColumns:
    - name: Desired
      type: integer
      jsonPath: .status.desired
    - name: Ready
      type: integer
      jsonPath: .status.ready
    - name: Held
      type: integer
      jsonPath: .status.held
    - name: Status
      type: string
      jsonPath: .status.conditions[?(@.type=="Ready")].reason
    - name: Age
      type: date
      jsonPath: .metadata.creationTimestamp
    - name: Reason
      type: string
      jsonPath: .status.reason
    schema:
      openAPIV3Schema:
        type: object
        description: A pool of workers that Ebbtide scales. Its name there is NAMESPACE.NAME.
        required:
        - spec
        properties:
          spec:
            description: A pool's keys, spelt as in Ebbtide's file.
            type: object
            required:
            - max_replicas
            properties:
              kind:
                description: Where demand and holds come from. By default workers.
                type: string
                enum:
                - dask
                - jobs
                - service
                - shards
                - spark
                - workers
              backend:
                description: Where the workers run. By default kubernetes.
                type: string
                enum:
                - kubernetes
              rules:
                description: What proposes a count of workers, or bounds it.
                type: array
                maxItems: 200
                items:
                  type: object
                  required:
                  - type
                  properties:
                    type:
                      description: What the rule reads, or cron.
                      type: string
                      enum:
                      - azure_service_bus
                      - ballista
                      - celery
                      - cpu
                      - cron
                      - event
                      - external
                      - formula
                      - gcp_pubsub
                      - http
                      - kafka
                      - kubernetes_pods
                      - memory
                      - nats
                      - object_storage
                      - prometheus
                      - rabbitmq
                      - redis
                      - rq
                      - sql
                      - sqs
                      - worker_metric
                    name:
                      type: string
                      description: Explanations and formulas call the rule by this name. The default is its type, with a number if that is taken, as in cron and cron-2.
                    activation:
                      x-kubernetes-preserve-unknown-fields: true
                      description: 'For azure_service_bus, ballista, celery, event, external, formula, gcp_pubsub, http, kafka, kubernetes_pods, nats, object_storage, prometheus, rabbitmq, redis, rq, sql, sqs, worker_metric: The rule proposes no workers while its reading is at or below this value. Default: 0.

                        For cpu, memory: The rule proposes no workers while all of them together use no more than this share. The default is the target.'
                    fallback:
                      x-kubernetes-int-or-string: true
                      description: 'For azure_service_bus, ballista, celery, cpu, event, external, formula, gcp_pubsub, http, kafka, kubernetes_pods, memory, nats, object_storage, prometheus, rabbitmq, redis, rq, sql, sqs, worker_metric: The rule proposes this many workers while it cannot be read. Without a fallback, the pool keeps its count.'
                    add_holds:
                      type: boolean
                      description: 'For azure_service_bus, ballista, celery, cpu, event, external, formula, gcp_pubsub, http, kafka, kubernetes_pods, memory, nats, object_storage, prometheus, rabbitmq, redis, rq, sql, sqs, worker_metric: This adds the pool''s holds to the reading, for a source that cannot see work in progress. Default: false.'
                    target:
                      x-kubernetes-preserve-unknown-fields: true
                      description: 'For azure_service_bus, ballista, celery, event, formula, gcp_pubsub, http, kafka, kubernetes_pods, nats, object_storage, prometheus, rabbitmq, redis, rq, sql, sqs, worker_metric: One worker should handle this much of the reading, so the rule proposes the reading divided by the target, rounded up. Leave it out if the rule only feeds a formula or the pool''s `target_wait`.

                        For cpu, memory: Each worker should use this share of what it has, such as 70% or 0.7.

                        For external: One worker should handle this much of the value. The default is the scaler''s own target.'
                    interval:
                      x-kubernetes-preserve-unknown-fields: true
                      description: 'For azure_service_bus: This much time passes between two reads. Frequent counting slows Service Bus down. Default: 10.

                        For ballista, celery, external, http, kafka, nats, rabbitmq, redis, rq: This much time passes between two reads. Default: 1.

                        For cpu, memory, sql: This much time passes between two reads. Default: 5.

                        For gcp_pubsub: This much time passes between two reads. Google has a new sample once a minute. Default: 30.

                        For object_storage: The objects are listed this often, and clouds charge for each listing. For a directory, the default is 1s. Default: 10.

                        For prometheus: The query is run this often. Default: 5.

                        For sqs: The queues are read this often. AWS charges for each read. Default: 5.

                        For worker_metric: The workers are scraped this often. Default: 5.'
                    timeout:
                      x-kubernetes-preserve-unknown-fields: true
                      description: 'For azure_service_bus, gcp_pubsub: The reading is unavailable if a read, including the login, takes longer than this. Default: 30.

                        For ballista, celery, cpu, external, http, kafka, memory, nats, prometheus, rabbitmq, redis, rq, sql, sqs: A read that takes longer is unavailable. Default: 5.

                        For object_storage: The reading is unavailable if the whole listing takes longer than this. Default: 30.

                        For worker_metric: A worker that takes longer than this to answer is not measured. Default: 5.'
                    connection_string:
                      x-kubernetes-preserve-unknown-fields: true
                      properties:
                        secret:
                          type: string
                          description: A Secret in the resource's namespace.
                        key:
                          type: string
                          description: The key within the Secret.
                      required:
                      - secret
                      - key
                      maxProperties: 2
                      description: 'For azure_service_bus: This connection string names the namespace and logs in. Its policy needs the right Manage.'
                    queue:
                      x-kubernetes-preserve-unknown-fields: true
                      description: 'For azure_service_bus: The messages of this queue, or of this list of queues, are counted.

                        For celery, rabbitmq, rq: The rule reads this queue, or sums a list of queues.

                        For sqs: The rule reads the queue with this URL or name, or sums a list of queues.'
                    topic:
                      x-kubernetes-preserve-unknown-fields: true
                      description: 'For azure_service_bus: The subscriptions belong to this topic.

                        For kafka: The lag is summed over these topics. By default they are those that the group reads.'
                    subscription:
                      x-kubernetes-preserve-unknown-fields: true
                      description: 'For azure_service_bus: The messages of this subscription, or of this list of them, are counted.

                        For gcp_pubsub: This subscription, or this list of them, is read. Write projects/PROJECT/subscriptions/NAME, or only the name for one in the login''s own project.'
                    pattern:
                      x-kubernetes-preserve-unknown-fields: true
                      description: 'For azure_service_bus: The rule counts every queue whose whole name matches this regular expression. With `topic`, it matches the topic''s subscriptions instead.

                        For rabbitmq: The rule sums the queues that have a match for this regular expression anywhere in their name.

                        For redis: The keys that match this glob, such as queue:*, count. Strings and hashes are skipped.'
                    tls:
                      x-kubernetes-preserve-unknown-fields: true
                      properties:
                        ca:
                          x-kubernetes-preserve-unknown-fields: true
                          properties:
                            secret:
                              type: string
                              description: A Secret in the resource's namespace.
                            key:
                              type: string
                              description: The key within the Secret.
                          required:
                          - secret
                          - key
                          maxProperties: 2
                          description: This is the PEM text itself, such as from a Secret, in place of `ca_file`.
                        cert:
                          x-kubernetes-preserve-unknown-fields: true
                          properties:
                            secret:
                              type: string
                              description: A Secret in the resource's namespace.
                            key:
                              type: string
                              description: The key within the Secret.
                          required:
                          - secret
                          - key
                          maxProperties: 2
                          description: This is the PEM text itself, in place of `cert_file`.
                        key:
                          x-kubernetes-preserve-unknown-fields: true
                          properties:
                            secret:
                              type: string
                              description: A Secret in the resource's namespace.
                            key:
                              type: string
                              description: The key within the Secret.
                          required:
                          - secret
                          - key
                          maxProperties: 2
                          description: This is the PEM text itself, in place of `key_file`.
                        key_password:
                          x-kubernetes-preserve-unknown-fields: true
                          properties:
                            secret:
                              type: string
                              description: A Secret in the resource's namespace.
                            key:
                              type: string
                              description: The key within the Secret.
                          required:
                          - secret
                          - key
                          maxProperties: 2
                          description: This password opens an encrypted key.
                        verify:
                          type: boolean
                          description: 'The server''s certificate is checked. With false, any certificate is accepted. Default: true.'
                      description: 'For azure_service_bus, gcp_pubsub: These certificates are used in place of the usual authorities.

                        For ballista, celery, http, nats, prometheus, rabbitmq, redis, rq: These certificates are used for a URL whose scheme has TLS. By default, the system''s authorities are trusted.

                        For external: Set this to true to connect over TLS, or to a map of certificates.

                        For kafka: Write true to use TLS, or a map of the certificates to use.

                        For object_storage, sqs: These certificates are used for an https:// endpoint.

                        For sql: These certificates make TLS required. Without them, the URL''s options decide.'
                    url:
                      x-kubernetes-preserve-unknown-fields: true
                      properties:
                        secret:
                          type: string
                          description: A Secret in the resource's namespace.
                        key:
                          type: string
                          description: The key within the Secret.
                      required:
                      - secret
                      - key
                      maxProperties: 2
                      description: 'For ballista, http, prometheus: The rule reads from this http:// or https:// URL.

                        For celery: The broker''s URL begins with redis://, rediss://, unix://, amqp:// or amqps://.

                        For nats: The servers are written as nats://HOST:4222 or tls://HOST:4222, with commas between several. An http(s):// URL names the monitoring endpoint instead.

                        For object_storage: The rule lists s3://BUCKET/PREFIX, gs://BUCKET/PREFIX, az://CONTAINER/PREFIX, or a directory.

                        For rabbitmq: This is the management API''s URL, http(s)://USER:PASSWORD@HOST:15672/VHOST. With amqp(s)://, only the ready messages can be seen.

                        For redis, rq: The server is at redis://USER:PASSWORD@HOST:PORT/DATABASE. Use rediss:// for TLS, or unix:///PATH for a socket. Default: redis://127.0.0.1:6379.

                        For sql: The database is written as postgresql://USER:PASSWORD@HOST:PORT/DATABASE, as mysql://..., or as sqlite:///PATH. The forms of libpq and of Go''s MySQL driver work too.'
                    username:
                      x-kubernetes-preserve-unknown-fields: true
                      properties:
                        secret:
                          type: string
                          description: A Secret in the resource's namespace.
                        key:
                          type: string
                          description: The key within the Secret.
                      required:
                      - secret
                      - key
                      maxProperties: 2
                      description: 'For ballista, celery, http, nats, prometheus, rabbitmq, redis, rq, sql: The rule logs in with this username, in place of the one in the URL.'
                    password:
                      x-kubernetes-preserve-unknown-fields: true
                      properties:
                        secret:
                          type: string
                          description: A Secret in the resource's namespace.
                        key:
                          type: string
                          description: The key within the Secret.
                      required:
                      - secret
                      - key
                      maxProperties: 2
                      description: 'For ballista, celery, http, nats, prometheus, rabbitmq, redis, rq, sql: The rule logs in with this password, in place of the one in the URL. It needs no percent-encoding.'
                    token:
                      x-kubernetes-preserve-unknown-fields: true
                      properties:
                        secret:
                          type: string
                          description: A Secret in the resource's namespace.
                        key:
                          type: string
                          description: The key within the Secret.
                      required:
                      - secret
                      - key
                      maxProperties: 2
                      description: 'For ballista, http, prometheus, worker_metric: This bearer token is sent with each request.

                        For event: A sender with this bearer token can push this event, and do nothing else.

                        For nats: The rule logs in with this token, in place of a username and password.

                        For rabbitmq: This OAuth 2 token logs in, in place of a username and password.'
                    headers:
                      type: object
                      additionalProperties:
                        x-kubernetes-preserve-unknown-fields: true
                        properties:
                          secret:
                            type: string
                            description: A Secret in the resource's namespace.
                          key:
                            type: string
                            description: The key within the Secret.
                        required:
                        - secret
                        - key
                        maxProperties: 2
                      description: 'For ballista, http, prometheus: These headers are sent with each request. Each value may be a credential.

                        For worker_metric: These headers are sent with each request.'
                    result_ttl:
                      x-kubernetes-preserve-unknown-fields: true
                      description: 'For ballista: An executor that has a job''s result is held for this long after the job ends. The default is the time for which a stock scheduler keeps the files. Default: 300.'
                    inspect:
                      type: boolean
                      description: 'For celery: The workers are asked what they hold. With false, only the broker is read. Default: true.'
                    prefetch:
                      type: boolean
                      description: 'For celery: Workers prefetch tasks as the application''s settings say. With false, Ebbtide turns that down in the workers that it starts, so that the first of them leaves tasks for the others. Default: false.'
                    control_exchange:
                      x-kubernetes-preserve-unknown-fields: true
                      description: 'For celery: This must equal Celery''s setting of the same name. Default: celery.'
                    sentinel:
                      type: object
                      required:
                      - master
                      properties:
                        master:
                          x-kubernetes-preserve-unknown-fields: true
                          description: The sentinels know the master by this name.
                        username:
                          x-kubernetes-preserve-unknown-fields: true
                          properties:
                            secret:
                              type: string
                              description: A Secret in the resource's namespace.
                            key:
                              type: string
                              description: The key within the Secret.
                          required:
                          - secret
                          - key
                          maxProperties: 2
                          description: Ebbtide logs in to the sentinels themselves with this username.
                        password:
                          x-kubernetes-preserve-unknown-fields: true
                          properties:
                            secret:
                              type: string
                              description: A Secret in the resource's namespace.
                            key:
                              type: string
                              description: The key within the Secret.
                          required:
                          - secret
                          - key
                          maxProperties: 2
                          description: Ebbtide logs in to the sentinels themselves with this password.
                      description: 'For celery: With this, the URL lists Redis sentinels, with commas between them.

                        For redis, rq: The URL''s hosts, with commas between them, are sentinels, which Ebbtide asks for the master.'
                    prefix:
                      x-kubernetes-preserve-unknown-fields: true
                      description: 'For celery: On Redis, this must equal the transport option global_keyprefix.

                        For rq: RQ''s keys begin with this. Set it if the workers have RQ_KEY_PREFIX. Default: rq.'
                    separator:
                      x-kubernetes-preserve-unknown-fields: true
                      description: "For celery: On Redis, this must equal the transport option sep. Default: \x06\x16."
                    warmup:
                      x-kubernetes-preserve-unknown-fields: true
                      description: 'For cpu, memory: A worker is not measured for this long after it starts. Default: 10.'
                    container:
                      type: string
                      description: 'For cpu, memory: In a pod, only this container is measured. By default all of them are.'
                    of:
                      x-kubernetes-preserve-unknown-fields: true
                      description: 'For cpu: This many cores count as 100%. The default is a pod''s request, the profile''s cores, or 1.

                        For memory: This much memory, such as 2g, counts as 100%. The default is a pod''s request, or the profile''s memory.'
                    start:
                      type: string
                      description: 'For cron: The rule becomes active at the times of this cron expression, such as 0 9 * * 1-5.'
                    end:
                      type: string
                      description: 'For cron: The rule ends at the times of this cron expression. Without an end, it lasts until another rule without an end starts.'
                    timezone:
                      type: string
                      description: 'For cron: The times are in this IANA zone, such as Europe/Berlin. Default: utc.'
                    min_replicas:
                      x-kubernetes-int-or-string: true
                      description: 'For cron: This replaces the pool''s minimum while the rule is active.'
                    max_replicas:
                      x-kubernetes-int-or-string: true
                      description: 'For cron: This replaces the pool''s maximum while the rule is active. 0 forces the pool to zero.'
                    ttl:
                      x-kubernetes-preserve-unknown-fields: true
                      description: 'For event: The reading returns to 0 this long after the last push.'
                    signing_secret:
                      x-kubernetes-preserve-unknown-fields: true
                      properties:
                        secret:
                          type: string
                          description: A Secret in the resource's namespace.
                        key:
                          type: string
                          description: The key within the Secret.
                      required:
                      - secret
                      - key
                      maxProperties: 2
                      description: 'For event: The rule accepts webhooks that are signed with this secret. The scheme is Standard Webhooks if the secret starts with whsec_, and otherwise GitHub''s.'
                    add:
                      x-kubernetes-preserve-unknown-fields: true
                      description: 'For event: Each payload adds this number to the reading, or the number at this path in its JSON.'
                    value:
                      x-kubernetes-preserve-unknown-fields: true
                      description: 'For event: The number at this path in a payload''s JSON becomes the reading. Use this instead of `add`.'
                    address:
                      x-kubernetes-preserve-unknown-fields: true
                      description: 'For external: The scaler listens at this HOST:PORT, or at unix:PATH.'
                    metadata:
                      type: object
                      additionalProperties:
                        x-kubernetes-preserve-unknown-fields: true
                        properties:
                          secret:
                            type: string
                            description: A Secret in the resource's namespace.
                          key:
                            type: string
                            description: The key within the Secret.
                        required:
                        - secret
                        - key
                        maxProperties: 2
                      description: 'For external: These keys and values are sent with each call, as the trigger''s metadata.'
                    object_name:
                      x-kubernetes-preserve-unknown-fields: true
                      description: 'For external: This is sent to the scaler as the name of the ScaledObject. Default: ebbtide.'
                    metric:
                      x-kubernetes-preserve-unknown-fields: true
                      description: 'For external: The rule reads this value, or sums this list of values. By default it reads every metric that the scaler declares.

                        For http: The rule sums the Prometheus series that match this selector, such as `jobs{queue="mail"}`, or a list of selectors.

                        For worker_metric: The rule reads the series that match this selector, such as jobs{queue="mail"}, or a list.'
                    use_activity:
                      type: boolean
                      description: 'For external: The rule reads 0 while the scaler says that it is not active. Default: true.'
                    stream:
                      x-kubernetes-preserve-unknown-fields: true
                      description: 'For external: Ebbtide also keeps a stream open to the scaler, and reads the rule whenever it pushes. Default: false.

                        For nats: This is the name of the stream.'
                    expression:
                      x-kubernetes-preserve-unknown-fields: true
                      description: 'For formula: This formula gives the reading. In "max(a, b) / 2", a and b are the names of other rules.'
                    measure:
                      type: string
                      description: 'For gcp_pubsub: The reading is the number of messages, their size, or the oldest one''s age in seconds. Default: count.

                        For object_storage: The reading is the number of objects or their size. With `bytes`, the target may be a size such as 500Mi. Default: count.'
                    service_account_key:
                      x-kubernetes-preserve-unknown-fields: true
                      properties:
                        secret:
                          type: string
                          description: A Secret in the resource's namespace.
                        key:
                          type: string
                          description: The key within the Secret.
                      required:
                      - secret
                      - key
                      maxProperties: 2
                      description: 'For gcp_pubsub: The rule logs in with this JSON key. Without it, Google''s default credentials apply.'
                    max_age:
                      x-kubernetes-preserve-unknown-fields: true
                      description: 'For gcp_pubsub: The reading is unavailable if the newest sample is older than this. Default: 300.'
                    endpoint:
                      x-kubernetes-preserve-unknown-fields: true
                      description: 'For gcp_pubsub: Cloud Monitoring is reached at this HOST:PORT. Default: monitoring.googleapis.com:443.

                        For object_storage, sqs: The rule asks the server at this URL, in place of the cloud''s own.'
                    field:
                      x-kubernetes-preserve-unknown-fields: true
                      description: 'For http: The rule reads this path in a JSON reply, such as `queues.mail.depth`, or sums a list of paths.'
                    servers:
                      x-kubernetes-preserve-unknown-fields: true
                      description: 'For kafka: The rule first connects to these brokers. Write HOST:PORT, or a list of them.'
                    sasl:
                      type: object
                      required:
                      - mechanism
                      properties:
                        mechanism:
                          type: string
                          description: The mechanism is plain, scram-sha-256, scram-sha-512 or oauthbearer.
                        username:
                          x-kubernetes-preserve-unknown-fields: true
                          properties:
                            secret:
                              type: string
                              description: A Secret in the resource's namespace.
                            key:
                              type: string
                              description: The key within the Secret.
                          required:
                          - secret
                          - key
                          maxProperties: 2
                          description: This is the user's name or, with 'token_url', the OAuth client's id.
                        password:
                          x-kubernetes-preserve-unknown-fields: true
                          properties:
                            secret:
                              type: string
                              description: A Secret in the resource's namespace.
                            key:
                              type: string
                              description: The key within the Secret.
                          required:
                          - secret
                          - key
                          maxProperties: 2
                          description: This is the user's password or, with 'token_url', the OAuth client's secret.
                        token:
                          x-kubernetes-preserve-unknown-fields: true
                          properties:
                            secret:
                              type: string
                              description: A Secret in the resource's namespace.
                            key:
                              type: string
                              description: The key within the Secret.
                          required:
                          - secret
                          - key
                          maxProperties: 2
                          description: With oauthbearer, this token is sent as it is.
                      description: 'For kafka: The rule logs in with this SASL mechanism and these credentials.'
                    group:
                      x-kubernetes-preserve-unknown-fields: true
                      description: 'For kafka: The rule reads the lag of this consumer group.

                        For redis: In a stream, only the entries that this consumer group has not read or acknowledged count.'
                    partitions:
                      x-kubernetes-preserve-unknown-fields: true
                      description: 'For kafka: Only these partitions count, such as [0, 4-7]. By default all do.'
                    offset_reset:
                      type: string
                      enum:
                      - latest
                      - earliest
                      description: 'For kafka: The consumers begin here in a partition without a commit. It is their auto.offset.reset. Default: latest.'
                    isolation_level:
                      type: string
                      enum:
                      - read_committed
                      - read_uncommitted
                      description: 'For kafka: With ''read_uncommitted'', the messages of open and aborted transactions count too. Default: read_committed.'
                    await_commit:
                      type: boolean
                      description: 'For kafka: With ''latest'', a consumer stays until every partition has a commit, so nothing is skipped. Default: true.'
                    cap:
                      type: string
                      enum:
                      - partitions
                      - lagging
                      - none
                      description: 'For kafka: The rule proposes no more workers than there are partitions, or partitions with a lag. Default: partitions.'
                    selector:
                      x-kubernetes-preserve-unknown-fields: true
                      description: 'For kubernetes_pods: The pods that match this label selector count, such as app=web,tier in (a,b).'
                    consumer:
                      x-kubernetes-preserve-unknown-fields: true
                      description: 'For nats: This is the name of the durable consumer that the workers share.'
                    credentials:
                      x-kubernetes-preserve-unknown-fields: true
                      properties:
                        secret:
                          type: string
                          description: A Secret in the resource's namespace.
                        key:
                          type: string
                          description: The key within the Secret.
                      required:
                      - secret
                      - key
                      maxProperties: 2
                      description: 'For nats: The rule logs in with this text of a .creds file, or with this NKey seed.'
                    domain:
                      x-kubernetes-preserve-unknown-fields: true
                      description: 'For nats: The stream is in this JetStream domain. The default is the server''s own.'
                    tls_first:
                      type: boolean
                      description: 'For nats: TLS begins before the server''s greeting, as a server with handshake_first requires. Default: false.'
                    account:
                      x-kubernetes-preserve-unknown-fields: true
                      description: 'For nats: The monitoring endpoint is asked about this account. By default that is $G.'
                    region:
                      x-kubernetes-preserve-unknown-fields: true
                      description: 'For object_storage, sqs: The rule uses this AWS region. The default comes from AWS''s variables or configuration.'
                    access_key_id:
                      x-kubernetes-preserve-unknown-fields: true
                      properties:
                        secret:
                          type: string
                          description: A Secret in the resource's namespace.
                        key:
                          type: string
                          description: The key within the Secret.
                      required:
                      - secret
                      - key
                      maxProperties: 2
                      description: 'For object_storage, sqs: The rule logs in with this access key. By default it uses the controller''s variables, profile or role.'
                    secret_access_key:
                      x-kubernetes-preserve-unknown-fields: true
                      properties:
                        secret:
                          type: string
                          description: A Secret in the resource's namespace.
                        key:
                          type: string
                          description: The key within the Secret.
                      required:
                      - secret
                      - key
                      maxProperties: 2
                      description: 'For object_storage, sqs: This is the secret key that goes with `access_key_id`.'
                    session_token:
                      x-kubernetes-preserve-unknown-fields: true
                      properties:
                        secret:
                          type: string
                          description: A Secret in the resource's namespace.
                        key:
                          type: string
                          description: The key within the Secret.
                      required:
                      - secret
                      - key
                      maxProperties: 2
                      description: 'For object_storage, sqs: This is the session token, which temporary keys need.'
                    role_arn:
                      x-kubernetes-preserve-unknown-fields: true
                      properties:
                        secret:
                          type: string
                          description: A Secret in the resource's namespace.
                        key:
                          type: string
                          description: The key within the Secret.
                      required:
                      - secret
                      - key
                      maxProperties: 2
                      description: 'For object_storage, sqs: The rule uses its login to assume this role.'
                    external_id:
                      x-kubernetes-preserve-unknown-fields: true
                      properties:
                        secret:
                          type: string
                          description: A Secret in the resource's namespace.
                        key:
                          type: string
                          description: The key within the Secret.
                      required:
                      - secret
                      - key
                      maxProperties: 2
                      description: 'For object_storage, sqs: This external ID is sent when the role is assumed.'
                    glob:
                      x-kubernetes-preserve-unknown-fields: true
                      description: 'For object_storage: Only objects that match this pattern count, such as `**/*.csv`. It applies to what follows the directory, or the URL''s last slash.'
                    query:
                      x-kubernetes-preserve-unknown-fields: true
                      description: 'For prometheus: This PromQL must give a scalar, or exactly one series.

                        For sql: This SELECT must give one row of one column.'
                    parameters:
                      type: object
                      additionalProperties:
                        x-kubernetes-preserve-unknown-fields: true
                      description: 'For prometheus: These parameters are added to the request, such as Thanos''s partial_response.'
                    zero_if:
                      type: array
                      items:
                        type: string
                        enum:
                        - empty
                        - nan
                        - infinite
                        - negative
                      description: 'For prometheus: A result that is empty, nan, infinite or negative reads 0 if this list names it, and is otherwise unavailable. A quantile or an average of no requests is NaN.'
                    vhost:
                      x-kubernetes-preserve-unknown-fields: true
                      description: 'For rabbitmq: The queues are in this vhost. The default is the one in the URL, or else `/`.'
                    find_holds:
                      type: boolean
                      description: 'For rabbitmq: A worker that has unacknowledged messages has a hold. This needs the management API. Default: true.

                        For redis: Ebbtide asks Redis which workers have a task. They have a hold, and their tasks count. Default: true.'
                    key:
                      x-kubernetes-preserve-unknown-fields: true
                      description: 'For redis: The rule sums the sizes of this key, or of this list of keys.'
                    cluster:
                      type: boolean
                      description: 'For redis: The URL''s hosts, with commas between them, are nodes of a Redis Cluster. Default: false.'
                    due:
                      type: string
                      enum:
                      - seconds
                      - milliseconds
                      description: 'For redis: Scores in sorted sets are Unix times in this unit, and only members that are due count.'
                    scheduled:
                      type: boolean
                      description: 'For rq: Scheduled jobs and retries count once they are due, and a worker is replaced if the pool has lost its scheduler. The workers need --with-scheduler. Default: true.'
                    requeue_stranded:
                      type: boolean
                      description: 'For rq: A job that a worker took but never started is put back. This is the rule''s only write. Default: true.'
                    in_flight:
                      type: boolean
                      description: 'For sqs: Messages that were received and not yet deleted count too. Default: true.'
                    delayed:
                      type: boolean
                      description: 'For sqs: Messages whose delay has not passed count too. Default: false.'
                    path:
                      type: string
                      description: 'For worker_metric: Each worker serves its metrics at this path. Default: /metrics.'
                    port:
                      x-kubernetes-int-or-string: true
                      description: 'For worker_metric: Each pod serves its metrics at this port. By default it is the worker''s own $PORT.'
                    combine:
                      type: string
                      enum:
                      - sum
                      - mean
                      - max
                      description: 'For worker_metric: This combines one worker''s series into one value. The workers'' values are always summed. Default: sum.'
                    busy:
                      x-kubernetes-preserve-unknown-fields: true
                      description: 'For worker_metric: A worker has a hold while a series that matches this selector, or list, is above 0.'
              run:
                x-kubernetes-preserve-unknown-fields: true
                description: Each worker runs this shell line, or this list of a program and its arguments. A local pool needs it, unless its kind brings its own worker.
              image:
                type: string
                description: On Kubernetes, workers run in this container image. The local backend ignores it.
              env:
                type: object
                additionalProperties:
                  x-kubernetes-preserve-unknown-fields: true
                description: Each worker gets these environment variables.
              workdir:
                type: string
                description: Workers run in this directory, which by default is the file's. In a container, only an absolute path replaces the image's directory.
              port:
                x-kubernetes-int-or-string: true
                description: Workers get this port as `PORT`. The default is a free port locally, and 8080 in a pod. Locally only one worker can have the port, and the others get free ones.
              profile:
                type: string
                description: Workers get the resources of this one of the file's `profiles`.
              price:
                x-kubernetes-preserve-unknown-fields: true
                description: One worker costs this much for an hour. The default is the price of its profile.
              readiness_probe:
                x-kubernetes-preserve-unknown-fields: true
                properties:
                  path:
                    type: string
                    description: The probe requests this HTTP path on the worker's port.
                  headers:
                    type: object
                    additionalProperties:
                      x-kubernetes-preserve-unknown-fields: true
                    description: The request has these headers.
                  post_data:
                    x-kubernetes-preserve-unknown-fields: true
                    description: The request is a POST with this JSON.
                  run:
                    x-kubernetes-preserve-unknown-fields: true
                    description: The probe runs this command with the worker's variables, in place of a request.
                  timeout:
                    x-kubernetes-preserve-unknown-fields: true
                    description: 'One answer may take this long. Default: 5.'
                  tcp:
                    type: boolean
                    description: 'The probe passes once the worker''s port takes a connection. This replaces `path` or `run`. Default: false.'
                  grpc:
                    type: boolean
                    description: 'The probe passes once the worker''s gRPC health check says SERVING. This replaces `path` or `run`. Default: false.'
                  service:
                    type: string
                    description: The health check asks about this gRPC service, in place of the server as a whole.
                  interval:
                    x-kubernetes-preserve-unknown-fields: true
                    description: 'A ready worker is asked this often. A starting worker is asked much more often. Default: 10.'
                  deadline:
                    x-kubernetes-preserve-unknown-fields: true
                    description: 'A worker that is not ready this long after its start is replaced. Default: 1200.'
                  failures:
                    x-kubernetes-int-or-string: true
                    description: 'A ready worker that fails this many times in a row is replaced, unless it is a service''s worker that is busy with a request. Default: 3.'
                description: A worker is ready once this probe passes, with status 200 or exit code 0. Write an HTTP path, or a map. Without a probe, a worker is ready once it runs.
              min_replicas:
                x-kubernetes-int-or-string: true
                description: 'The pool keeps at least this many workers. Default: 0.'
              max_replicas:
                x-kubernetes-int-or-string: true
                description: The pool grows to at most this many workers.
              spare_replicas:
                x-kubernetes-int-or-string: true
                description: 'The pool keeps this many workers on top of the demand. Default: 0.'
              scale:
                type: string
                enum:
                - proportional
                - on_off
                description: 'With `on_off`, any demand at all calls for the maximum number of workers. Default: proportional.'
              upscale_delay:
                x-kubernetes-preserve-unknown-fields: true
                description: 'The pool grows only to the lowest count that was wanted throughout this time. The delay never applies to a pool that starts from zero. Default: 0.'
              downscale_delay:
                x-kubernetes-preserve-unknown-fields: true
                description: 'The pool shrinks only to the highest count that was wanted during this time. Default: 60.'
              max_upscale_step:
                x-kubernetes-int-or-string: true
                description: At most this many workers are added in one `step_interval`.
              max_downscale_step:
                x-kubernetes-int-or-string: true
                description: At most this many workers are removed in one `step_interval`.
              step_interval:
                x-kubernetes-preserve-unknown-fields: true
                description: At least this much time passes between two changes of the count. The default is 10s in a direction that has a step limit.
              priority:
                x-kubernetes-int-or-string: true
                description: 'Once all pools have their minimums, those with a higher priority get the budget first. Default: 0.'
              weight:
                x-kubernetes-preserve-unknown-fields: true
                description: 'Pools of the same priority share the budget in proportion to their weights. Default: 1.'
              drain_order:
                type: string
                enum:
                - newest
                - oldest
                description: 'This decides which of several idle workers is stopped first. Default: newest.'
              drain_timeout:
                x-kubernetes-preserve-unknown-fields: true
                description: A draining worker's holds are honoured for this long. By default there is no limit.
              stop_signal:
                type: string
                enum:
                - SIGTERM
                - SIGINT
                - SIGQUIT
                - SIGHUP
                - SIGUSR1
                - SIGUSR2
                - SIGWINCH
                description: 'This signal asks a drained worker to exit. Default: sigterm.'
              stop_timeout:
                x-kubernetes-preserve-unknown-fields: true
                description: 'A worker without holds gets SIGKILL this long after its stop signal. Unless you write this key, only a worker that is known to be idle is killed. Default: 300.'
              finishes_on_sigterm:
                type: boolean
                description: 'Set this if the worker completes its task after its stop signal. The signal then does not wait for the worker''s holds. Default: false.'
              max_surge:
                x-kubernetes-int-or-string: true
                description: 'This many extra workers may run during an update, or to replace workers that are near a cluster''s time limit or are being preempted. Default: 1.'
              canary_time:
                x-kubernetes-preserve-unknown-fields: true
                description: An update's first workers run for this long before the rest are replaced. The default is 2s. A service that has traffic waits until they have answered 50 requests or run for 30s.
              rollback_window:
                x-kubernetes-preserve-unknown-fields: true
                description: 'For this long after an update, a version that does worse is rolled back. 0s turns automatic rollbacks off. Default: 600.'
              profiles:
                type: object
                additionalProperties:
                  type: object
                  properties:
                    max_replicas:
                      x-kubernetes-int-or-string: true
                      description: At most this many workers have this profile.
                    image:
                      type: string
                      description: This profile's workers use this image, in place of the pool's.
                description: 'For dask, spark: These settings apply to the workers of one profile. Name `default`, or one of the file''s profiles.'
              max_replicas_per_group:
                x-kubernetes-int-or-string: true
                description: 'For dask, spark: A profile that has no maximum of its own gets at most this many workers.

                  For jobs: One task definition gets at most this many evaluators.'
              allocation_ratio:
                x-kubernetes-preserve-unknown-fields: true
                description: 'For dask, spark: The pool has enough workers to run this share of the outstanding tasks at once.'
              merge_conflicts:
                type: boolean
                description: 'For dask: A stage with two profiles gets the larger of each resource, instead of failing. Default: false.'
              start_timeout:
                x-kubernetes-preserve-unknown-fields: true
                description: 'For dask: Tasks fail if their profile has no worker, and one has been starting for this long. Default: 600.'
              scheduler_profile:
                type: string
                description: 'For dask: The scheduler''s pod asks for the cores and memory of this profile.'
              target_wait:
                x-kubernetes-preserve-unknown-fields: true
                description: 'For jobs, service, workers: Work should wait no longer than this for a worker. The pool then learns how many workers it needs, and takes no other target.'
              on_time:
                x-kubernetes-preserve-unknown-fields: true
                description: 'For jobs, service, workers: This share of the work should begin within `target_wait`. Write it as 99% or 0.99. Default: 0.99.'
              mode:
                type: string
                enum:
                - job
                - deployment
                - statefulset
                description: 'For jobs: In `job` mode each task definition that has work gets a group of evaluators. In the other modes, one lasting group serves an application. Default: job.'
              application:
                type: string
                description: 'For jobs: The lasting group serves the jobs that need this application, as NAME or NAME:VERSION.'
              applications:
                type: array
                items:
                  type: string
                description: 'For jobs: The evaluators have these applications. By default they are taken to have any.'
              jobs_per_replica:
                x-kubernetes-int-or-string: true
                description: 'For jobs: The pool has one evaluator for this many pending and running jobs. By default that is as many as one evaluator runs at once.'
              lease:
                x-kubernetes-preserve-unknown-fields: true
                description: 'For jobs: The jobs of an evaluator that has been silent for this long are run elsewhere. Default: 60.

                  For shards: A worker that has been silent for this long loses its vreplicas. Default: 30.'
              listen:
                x-kubernetes-preserve-unknown-fields: true
                description: 'For service: The proxy takes requests at this address. Pools whose routes differ may share it. Default: 127.0.0.1:8080.'
              route:
                type: object
                properties:
                  host:
                    x-kubernetes-preserve-unknown-fields: true
                    description: The request must be for this host, or one of this list, such as `api.example` or `*.example`.
                  path:
                    x-kubernetes-preserve-unknown-fields: true
                    description: The path must have this prefix, or one of this list. `/v1` matches `/v1/chat`, but not `/v10`.
                  headers:
                    type: object
                    additionalProperties:
                      x-kubernetes-preserve-unknown-fields: true
                    description: The request must have each of these headers, with the given value. `"*"` matches any value.
                  model:
                    x-kubernetes-preserve-unknown-fields: true
                    description: An OpenAI-style request must name this model, or one of this list.
                description: 'For service: Only the requests that match this route go to this pool. By default, all that come to `listen` do.'
              balance:
                type: string
                enum:
                - least_load
                - round_robin
                description: 'For service: Each request goes to the worker with the least load, or to the workers in turn. Default: least_load.'
              affinity:
                type: object
                properties:
                  header:
                    x-kubernetes-preserve-unknown-fields: true
                    description: Requests with the same value of this header go to the same worker.
                  cookie:
                    x-kubernetes-preserve-unknown-fields: true
                    description: Requests with the same value of this cookie go to the same worker.
                  prompt_prefix:
                    x-kubernetes-int-or-string: true
                    description: OpenAI-style requests whose prompts share this many first characters go to one worker.
                description: 'For service: Related requests go to one worker, unless it has far more load than the others.'
              concurrency:
                x-kubernetes-int-or-string: true
                description: 'For service: One worker gets at most this many requests at once, from all proxies together, and the rest wait. By default there is no limit, or a limit of 1 with `target_wait`.

                  For workers: This tells `target_wait` how many tasks a worker runs at once. By default that is learnt.'
              max_queue:
                x-kubernetes-int-or-string: true
                description: 'For service: At most this many requests may wait in one proxy. Any more are answered with 503. Default: 10000.'
              queue_timeout:
                x-kubernetes-preserve-unknown-fields: true
                description: 'For service: A request that has waited this long is answered with 503. Default: 300.'
              stream_timeout:
                x-kubernetes-preserve-unknown-fields: true
                description: 'For service: A request on which nothing has been sent for this long is answered with 504. By default there is no limit.'
              cancel_on_disconnect:
                type: boolean
                description: 'For service: Set this if the server stops working on a request when its connection closes. A request whose client has left is then cancelled, and gives up its slot and its hold at once. Default: false.'
              connection_reuse:
                type: string
                enum:
                - safe
                - always
                description: 'For service: With `safe`, only a request that can be repeated uses an idle connection, since the worker might just be closing it. `always` makes a POST cheaper, but it can then fail with 502. Default: safe.'
              uncounted:
                x-kubernetes-preserve-unknown-fields: true
                required:
                - path
                properties:
                  path:
                    type: string
                    description: Requests for this path are not counted. End it with `*` to match a prefix.
                  status:
                    x-kubernetes-int-or-string: true
                    description: 'While no worker is ready, the proxy answers with this status. Default: 200.'
                  body:
                    x-kubernetes-preserve-unknown-fields: true
                    description: 'While no worker is ready, the proxy answers with this body. Default: ok

                      .'
                  content_type:
                    type: string
                    description: 'The proxy''s own answer has this content type. Default: text/plain; charset=utf-8.'
                description: 'For service: Requests for these paths do not count as demand, and get a fixed reply while no worker is ready.'
              trust_forwarded:
                type: boolean
                description: 'For service: The proxy keeps the client''s Forwarded and X-Forwarded- headers. Set this only if all requests come through another proxy that sets them. Default: false.'
              qps_window:
                x-kubernetes-preserve-unknown-fields: true
                description: 'For service: The rate of requests is averaged over this time, which may be from 1s to 1h. Default: 10.'
              protocol:
                type: string
                enum:
                - http1
                - http2
                description: 'For service: The workers speak this protocol, without TLS. gRPC needs `http2`. Clients may speak either. Default: http1.'
              target_qps_per_replica:
                x-kubernetes-preserve-unknown-fields: true
                description: 'For service: The pool has one worker for this many requests a second.'
              target_concurrency:
                x-kubernetes-preserve-unknown-fields: true
                description: 'For service: The pool has one worker for this many running or waiting requests. If the pool has no target, `concurrency` is used.'
              capacity:
                x-kubernetes-int-or-string: true
                description: 'For shards: One worker has room for this many vreplicas.'
              scheduler:
                x-kubernetes-preserve-unknown-fields: true
                properties:
                  predicates:
                    type: array
                    items:
                      x-kubernetes-preserve-unknown-fields: true
                      required:
                      - name
                      properties:
                        name:
                          type: string
                          description: This names the plugin. A plugin that needs no other key may be written as its name alone.
                        args:
                          type: object
                          additionalProperties:
                            x-kubernetes-preserve-unknown-fields: true
                          description: 'The plugin gets these arguments, such as `{max_skew: 2}`.'
                    description: A worker gets a vreplica only if it passes all of these.
                  priorities:
                    type: array
                    items:
                      x-kubernetes-preserve-unknown-fields: true
                      required:
                      - name
                      properties:
                        name:
                          type: string
                          description: This names the plugin. A plugin that needs no other key may be written as its name alone.
                        args:
                          type: object
                          additionalProperties:
                            x-kubernetes-preserve-unknown-fields: true
                          description: 'The plugin gets these arguments, such as `{max_skew: 2}`.'
                        weight:
                          x-kubernetes-int-or-string: true
                          description: 'The priority''s cost is multiplied by this weight, from 0 to 10. 0 turns it off. Default: 1.'
                    description: The worker with the lowest weighted cost is chosen. Ties go to the lowest ordinal.
                description: 'For shards: This chooses the worker for each vreplica. Write `spread`, `pack`, or a map of predicates and priorities. Default: spread.'
              descheduler:
                x-kubernetes-preserve-unknown-fields: true
                properties:
                  predicates:
                    type: array
                    items:
                      x-kubernetes-preserve-unknown-fields: true
                      required:
                      - name
                      properties:
                        name:
                          type: string
                          description: This names the plugin. A plugin that needs no other key may be written as its name alone.
                        args:
                          type: object
                          additionalProperties:
                            x-kubernetes-preserve-unknown-fields: true
                          description: 'The plugin gets these arguments, such as `{max_skew: 2}`.'
                    description: A worker that fails one of these is the last to lose a vreplica.
                  priorities:
                    type: array
                    items:
                      x-kubernetes-preserve-unknown-fields: true
                      required:
                      - name
                      properties:
                        name:
                          type: string
                          description: This names the plugin. A plugin that needs no other key may be written as its name alone.
                        args:
                          type: object
                          additionalProperties:
                            x-kubernetes-preserve-unknown-fields: true
                          description: 'The plugin gets these arguments, such as `{max_skew: 2}`.'
                        weight:
                          x-kubernetes-int-or-string: true
                          description: 'The priority''s cost is multiplied by this weight, from 0 to 10. 0 turns it off. Default: 1.'
                    description: The worker with the lowest weighted cost is chosen. Ties go to the highest ordinal.
                description: 'For shards: This chooses the vreplicas that a shrinking tenant gives up. The default is `spread` if the scheduler spreads, and otherwise `pack`.'
              scale_step:
                x-kubernetes-int-or-string: true
                description: 'For shards: The pool''s size is a multiple of this. The default is the number of zones or nodes that the scheduler spreads over.'
              handoff:
                type: string
                enum:
                - overlap
                - exclusive
                description: 'For shards: With `overlap`, a vreplica''s new worker starts it before the old one stops. With `exclusive`, the old one stops first. Default: overlap.'
              tenants:
                type: object
                additionalProperties:
                  type: object
                  properties:
                    vreplicas:
                      x-kubernetes-int-or-string: true
                      description: 'The tenant wants this many vreplicas. With `rules`, this is the minimum, and may be left out. Default: 0.'
                    config:
                      x-kubernetes-preserve-unknown-fields: true
                      description: This map, of up to 16 KiB, is passed on to the tenant's workers.
                    node_selector:
                      type: object
                      additionalProperties:
                        x-kubernetes-preserve-unknown-fields: true
                      description: The tenant runs only on workers whose nodes have these labels.
                    partitions:
                      x-kubernetes-int-or-string: true
                      description: The tenant may be on at most this many workers.
                    rules:
                      type: array
                      items:
                        type: object
                        required:
                        - type
                        properties:
                          type:
                            description: What the rule reads, or cron.
                            type: string
                            enum:
                            - azure_service_bus
                            - ballista
                            - celery
                            - cpu
                            - cron
                            - event
                            - external
                            - formula
                            - gcp_pubsub
                            - http
                            - kafka
                            - kubernetes_pods
                            - memory
                            - nats
                            - object_storage
                            - prometheus
                            - rabbitmq
                            - redis
                            - rq
                            - sql
                            - sqs
                            - worker_metric
                          name:
                            type: string
                            description: Explanations and formulas call the rule by this name. The default is its type, with a number if that is taken, as in cron and cron-2.
                          activation:
                            x-kubernetes-preserve-unknown-fields: true
                            description: 'For azure_service_bus, ballista, celery, event, external, formula, gcp_pubsub, http, kafka, kubernetes_pods, nats, object_storage, prometheus, rabbitmq, redis, rq, sql, sqs, worker_metric: The rule proposes no workers while its reading is at or below this value. Default: 0.

                              For cpu, memory: The rule proposes no workers while all of them together use no more than this share. The default is the target.'
                          fallback:
                            x-kubernetes-int-or-string: true
                            description: 'For azure_service_bus, ballista, celery, cpu, event, external, formula, gcp_pubsub, http, kafka, kubernetes_pods, memory, nats, object_storage, prometheus, rabbitmq, redis, rq, sql, sqs, worker_metric: The rule proposes this many workers while it cannot be read. Without a fallback, the pool keeps its count.'
                          add_holds:
                            type: boolean
                            description: 'For azure_service_bus, ballista, celery, cpu, event, external, formula, gcp_pubsub, http, kafka, kubernetes_pods, memory, nats, object_storage, prometheus, rabbitmq, redis, rq, sql, sqs, worker_metric: This adds the pool''s holds to the reading, for a source that cannot see work in progress. Default: false.'
                          target:
                            x-kubernetes-preserve-unknown-fields: true
                            description: 'For azure_service_bus, ballista, celery, event, formula, gcp_pubsub, http, kafka, kubernetes_pods, nats, object_storage, prometheus, rabbitmq, redis, rq, sql, sqs, worker_metric: One worker should handle this much of the reading, so the rule proposes the reading divided by the target, rounded up. Leave it out if the rule only feeds a formula or the pool''s `target_wait`.

                              For cpu, memory: Each worker should use this share of what it has, such as 70% or 0.7.

                              For external: One worker should handle this much of the value. The default is the scaler''s own target.'
                          interval:
                            x-kubernetes-preserve-unknown-fields: true
                            description: 'For azure_service_bus: This much time passes between two reads. Frequent counting slows Service Bus down. Default: 10.

                              For ballista, celery, external, http, kafka, nats, rabbitmq, redis, rq: This much time passes between two reads. Default: 1.

                              For cpu, memory, sql: This much time passes between two reads. Default: 5.

                              For gcp_pubsub: This much time passes between two reads. Google has a new sample once a minute. Default: 30.

                              For object_storage: The objects are listed this often, and clouds charge for each listing. For a directory, the default is 1s. Default: 10.

                              For prometheus: The query is run this often. Default: 5.

                              For sqs: The queues are read this often. AWS charges for each read. Default: 5.

                              For worker_metric: The workers are scraped this often. Default: 5.'
                          timeout:
                            x-kubernetes-preserve-unknown-fields: true
                            description: 'For azure_service_bus, gcp_pubsub: The reading is unavailable if a read, including the login, takes longer than this. Default: 30.

                              For ballista, celery, cpu, external, http, kafka, memory, nats, prometheus, rabbitmq, redis, rq, sql, sqs: A read that takes longer is unavailable. Default: 5.

                              For object_storage: The reading is unavailable if the whole listing takes longer than this. Default: 30.

                              For worker_metric: A worker that takes longer than this to answer is not measured. Default: 5.'
                          connection_string:
                            x-kubernetes-preserve-unknown-fields: true
                            properties:
                              secret:
                                type: string
                                description: A Secret in the resource's namespace.
                              key:
                                type: string
                                description: The key within the Secret.
                            required:
                            - secret
                            - key
                            maxProperties: 2
                            description: 'For azure_service_bus: This connection string names the namespace and logs in. Its policy needs the right Manage.'
                          queue:
                            x-kubernetes-preserve-unknown-fields: true
                            description: 'For azure_service_bus: The messages of this queue, or of this list of queues, are counted.

                              For celery, rabbitmq, rq: The rule reads this queue, or sums a list of queues.

                              For sqs: The rule reads the queue with this URL or name, or sums a list of queues.'
                          topic:
                            x-kubernetes-preserve-unknown-fields: true
                            description: 'For azure_service_bus: The subscriptions belong to this topic.

                              For kafka: The lag is summed over these topics. By default they are those that the group reads.'
                          subscription:
                            x-kubernetes-preserve-unknown-fields: true
                            description: 'For azure_service_bus: The messages of this subscription, or of this list of them, are counted.

                              For gcp_pubsub: This subscription, or this list of them, is read. Write projects/PROJECT/subscriptions/NAME, or only the name for one in the login''s own project.'
                          pattern:
                            x-kubernetes-preserve-unknown-fields: true
                            description: 'For azure_service_bus: The rule counts every queue whose whole name matches this regular expression. With `topic`, it matches the topic''s subscriptions instead.

                              For rabbitmq: The rule sums the queues that have a match for this regular expression anywhere in their name.

                              For redis: The keys that match this glob, such as queue:*, count. Strings and hashes are skipped.'
                          tls:
                            x-kubernetes-preserve-unknown-fields: true
                            properties:
                              ca:
                                x-kubernetes-preserve-unknown-fields: true
                                properties:
                                  secret:
                                    type: string
                                    description: A Secret in the resource's namespace.
                                  key:
                                    type: string
                                    description: The key within the Secret.
                                required:
                                - secret
                                - key
                                maxProperties: 2
                                description: This is the PEM text itself, such as from a Secret, in place of `ca_file`.
                              cert:
                                x-kubernetes-preserve-unknown-fields: true
                                properties:
                                  secret:
                                    type: string
                                    description: A Secret in the resource's namespace.
                                  key:
                                    type: string
                                    description: The key within the Secret.
                                required:
                                - secret
                                - key
                                maxProperties: 2
                                description: This is the PEM text itself, in place of `cert_file`.
                              key:
                                x-kubernetes-preserve-unknown-fields: true
                                properties:
                                  secret:
                                    type: string
                                    description: A Secret in the resource's namespace.
                                  key:
                                    type: string
                                    description: The key within the Secret.
                                required:
                                - secret
                                - key
                                maxProperties: 2
                                description: This is the PEM text itself, in place of `key_file`.
                              key_password:
                                x-kubernetes-preserve-unknown-fields: true
                                properties:
                                  secret:
                                    type: string
                                    description: A Secret in the resource's namespace.
                                  key:
                                    type: string
                                    description: The key within the Secret.
                                required:
                                - secret
                                - key
                                maxProperties: 2
                                description: This password opens an encrypted key.
                              verify:
                                type: boolean
                                description: 'The server''s certificate is checked. With false, any certificate is accepted. Default: true.'
                            description: 'For azure_service_bus, gcp_pubsub: These certificates are used in place of the usual authorities.

                              For ballista, celery, http, nats, prometheus, rabbitmq, redis, rq: These certificates are used for a URL whose scheme has TLS. By default, the system''s authorities are trusted.

                              For external: Set this to true to connect over TLS, or to a map of certificates.

                              For kafka: Write true to use TLS, or a map of the certificates to use.

                              For object_storage, sqs: These certificates are used for an https:// endpoint.

                              For sql: These certificates make TLS required. Without them, the URL''s options decide.'
                          url:
                            x-kubernetes-preserve-unknown-fields: true
                            properties:
                              secret:
                                type: string
                                description: A Secret in the resource's namespace.
                              key:
                                type: string
                                description: The key within the Secret.
                            required:
                            - secret
                            - key
                            maxProperties: 2
                            description: 'For ballista, http, prometheus: The rule reads from this http:// or https:// URL.

                              For celery: The broker''s URL begins with redis://, rediss://, unix://, amqp:// or amqps://.

                              For nats: The servers are written as nats://HOST:4222 or tls://HOST:4222, with commas between several. An http(s):// URL names the monitoring endpoint instead.

                              For object_storage: The rule lists s3://BUCKET/PREFIX, gs://BUCKET/PREFIX, az://CONTAINER/PREFIX, or a directory.

                              For rabbitmq: This is the management API''s URL, http(s)://USER:PASSWORD@HOST:15672/VHOST. With amqp(s)://, only the ready messages can be seen.

                              For redis, rq: The server is at redis://USER:PASSWORD@HOST:PORT/DATABASE. Use rediss:// for TLS, or unix:///PATH for a socket. Default: redis://127.0.0.1:6379.

                              For sql: The database is written as postgresql://USER:PASSWORD@HOST:PORT/DATABASE, as mysql://..., or as sqlite:///PATH. The forms of libpq and of Go''s MySQL driver work too.'
                          username:
                            x-kubernetes-preserve-unknown-fields: true
                            properties:
                              secret:
                                type: string
                                description: A Secret in the resource's namespace.
                              key:
                                type: string
                                description: The key within the Secret.
                            required:
                            - secret
                            - key
                            maxProperties: 2
                            description: 'For ballista, celery, http, nats, prometheus, rabbitmq, redis, rq, sql: The rule logs in with this username, in place of the one in the URL.'
                          password:
                            x-kubernetes-preserve-unknown-fields: true
                            properties:
                              secret:
                                type: string
                                description: A Secret in the resource's namespace.
                              key:
                                type: string
                                description: The key within the Secret.
                            required:
                            - secret
                            - key
                            maxProperties: 2
                            description: 'For ballista, celery, http, nats, prometheus, rabbitmq, redis, rq, sql: The rule logs in with this password, in place of the one in the URL. It needs no percent-encoding.'
                          token:
                            x-kubernetes-preserve-unknown-fields: true
                            properties:
                              secret:
                                type: string
                                description: A Secret in the resource's namespace.
                              key:
                                type: string
                                description: The key within the Secret.
                            required:
                            - secret
                            - key
                            maxProperties: 2
                            description: 'For ballista, http, prometheus, worker_metric: This bearer token is sent with each request.

                              For event: A sender with this bearer token can push this event, and do nothing else.

                              For nats: The rule logs in with this token, in place of a username and password.

                              For rabbitmq: This OAuth 2 token logs in, in place of a username and password.'
                          headers:
                            type: object
                            additionalProperties:
                              x-kubernetes-preserve-unknown-fields: true
                              properties:
                                secret:
                                  type: string
                                  description: A Secret in the resource's namespace.
                                key:
                                  type: string
                                  description: The key within the Secret.
                              required:
                              - secret
                              - key
                              maxProperties: 2
                            description: 'For ballista, http, prometheus: These headers are sent with each request. Each value may be a credential.

                              For worker_metric: These headers are sent with each request.'
                          result_ttl:
                            x-kubernetes-preserve-unknown-fields: true
                            description: 'For ballista: An executor that has a job''s result is held for this long after the job ends. The default is the time for which a stock scheduler keeps the files. Default: 300.'
                          inspect:
                            type: boolean
                            description: 'For celery: The workers are asked what they hold. With false, only the broker is read. Default: true.'
                          prefetch:
                            type: boolean
                            description: 'For celery: Workers prefetch tasks as the application''s settings say. With false, Ebbtide turns that down in the workers that it starts, so that the first of them leaves tasks for the others. Default: false.'
                          control_exchange:
                            x-kubernetes-preserve-unknown-fields: true
                            description: 'For celery: This must equal Celery''s setting of the same name. Default: celery.'
                          sentinel:
                            type: object
                            required:
                            - master
                            properties:
                              master:
                                x-kubernetes-preserve-unknown-fields: true
                                description: The sentinels know the master by this name.
                              username:
                                x-kubernetes-preserve-unknown-fields: true
                                properties:
                                  secret:
                                    type: string
                                    description: A Secret in the resource's namespace.
                                  key:
                                    type: string
                                    description: The key within the Secret.
                                required:
                                - secret
                                - key
                                maxProperties: 2
                                description: Ebbtide logs in to the sentinels themselves with this username.
                              password:
                                x-kubernetes-preserve-unknown-fields: true
                                properties:
                                  secret:
                                    type: string
                                    description: A Secret in the resource's namespace.
                                  key:
                                    type: string
                                    description: The key within the Secret.
                                required:
                                - secret
                                - key
                                maxProperties: 2
                                description: Ebbtide logs in to the sentinels themselves with this password.
                            description: 'For celery: With this, the URL lists Redis sentinels, with commas between them.

                              For redis, rq: The URL''s hosts, with commas between them, are sentinels, which Ebbtide asks for the master.'
                          prefix:
                            x-kubernetes-preserve-unknown-fields: true
                            description: 'For celery: On Redis, this must equal the transport option global_keyprefix.

                              For rq: RQ''s keys begin with this. Set it if the workers have RQ_KEY_PREFIX. Default: rq.'
                          separator:
                            x-kubernetes-preserve-unknown-fields: true
                            description: "For celery: On Redis, this must equal the transport option sep. Default: \x06\x16."
                          warmup:
                            x-kubernetes-preserve-unknown-fields: true
                            description: 'For cpu, memory: A worker is not measured for this long after it starts. Default: 10.'
                          container:
                            type: string
                            description: 'For cpu, memory: In a pod, only this container is measured. By default all of them are.'
                          of:
                            x-kubernetes-preserve-unknown-fields: true
                            description: 'For cpu: This many cores count as 100%. The default is a pod''s request, the profile''s cores, or 1.

                              For memory: This much memory, such as 2g, counts as 100%. The default is a pod''s request, or the profile''s memory.'
                          start:
                            type: string
                            description: 'For cron: The rule becomes active at the times of this cron expression, such as 0 9 * * 1-5.'
                          end:
                            type: string
                            description: 'For cron: The rule ends at the times of this cron expression. Without an end, it lasts until another rule without an end starts.'
                          timezone:
                            type: string
                            description: 'For cron: The times are in this IANA zone, such as Europe/Berlin. Default: utc.'
                          min_replicas:
                            x-kubernetes-int-or-string: true
                            description: 'For cron: This replaces the pool''s minimum while the rule is active.'
                          max_replicas:
                            x-kubernetes-int-or-string: true
                            description: 'For cron: This replaces the pool''s maximum while the rule is active. 0 forces the pool to zero.'
                          ttl:
                            x-kubernetes-preserve-unknown-fields: true
                            description: 'For event: The reading returns to 0 this long after the last push.'
                          signing_secret:
                            x-kubernetes-preserve-unknown-fields: true
                            properties:
                              secret:
                                type: string
                                description: A Secret in the resource's namespace.
                              key:
                                type: string
                                description: The key within the Secret.
                            required:
                            - secret
                            - key
                            maxProperties: 2
                            description: 'For event: The rule accepts webhooks that are signed with this secret. The scheme is Standard Webhooks if the secret starts with whsec_, and otherwise GitHub''s.'
                          add:
                            x-kubernetes-preserve-unknown-fields: true
                            description: 'For event: Each payload adds this number to the reading, or the number at this path in its JSON.'
                          value:
                            x-kubernetes-preserve-unknown-fields: true
                            description: 'For event: The number at this path in a payload''s JSON becomes the reading. Use this instead of `add`.'
                          address:
                            x-kubernetes-preserve-unknown-fields: true
                            description: 'For external: The scaler listens at this HOST:PORT, or at unix:PATH.'
                          metadata:
                            type: object
                            additionalProperties:
                              x-kubernetes-preserve-unknown-fields: true
                              properties:
                                secret:
                                  type: string
                                  description: A Secret in the resource's namespace.
                                key:
                                  type: string
                                  description: The key within the Secret.
                              required:
                              - secret
                              - key
                              maxProperties: 2
                            description: 'For external: These keys and values are sent with each call, as the trigger''s metadata.'
                          object_name:
                            x-kubernetes-preserve-unknown-fields: true
                            description: 'For external: This is sent to the scaler as the name of the ScaledObject. Default: ebbtide.'
                          metric:
                            x-kubernetes-preserve-unknown-fields: true
                            description: 'For external: The rule reads this value, or sums this list of values. By default it reads every metric that the scaler declares.

                              For http: The rule sums the Prometheus series that match this selector, such as `jobs{queue="mail"}`, or a list of selectors.

                              For worker_metric: The rule reads the series that match this selector, such as jobs{queue="mail"}, or a list.'
                          use_activity:
                            type: boolean
                            description: 'For external: The rule reads 0 while the scaler says that it is not active. Default: true.'
                          stream:
                            x-kubernetes-preserve-unknown-fields: true
                            description: 'For external: Ebbtide also keeps a stream open to the scaler, and reads the rule whenever it pushes. Default: false.

                              For nats: This is the name of the stream.'
                          expression:
                            x-kubernetes-preserve-unknown-fields: true
                            description: 'For formula: This formula gives the reading. In "max(a, b) / 2", a and b are the names of other rules.'
                          measure:
                            type: string
                            description: 'For gcp_pubsub: The reading is the number of messages, their size, or the oldest one''s age in seconds. Default: count.

                              For object_storage: The reading is the number of objects or their size. With `bytes`, the target may be a size such as 500Mi. Default: count.'
                          service_account_key:
                            x-kubernetes-preserve-unknown-fields: true
                            properties:
                              secret:
                                type: string
                                description: A Secret in the resource's namespace.
                              key:
                                type: string
                                description: The key within the Secret.
                            required:
                            - secret
                            - key
                            maxProperties: 2
                            description: 'For gcp_pubsub: The rule logs in with this JSON key. Without it, Google''s default credentials apply.'
                          max_age:
                            x-kubernetes-preserve-unknown-fields: true
                            description: 'For gcp_pubsub: The reading is unavailable if the newest sample is older than this. Default: 300.'
                          endpoint:
                            x-kubernetes-preserve-unknown-fields: true
                            description: 'For gcp_pubsub: Cloud Monitoring is reached at this HOST:PORT. Default: monitoring.googleapis.com:443.

                              For object_storage, sqs: The rule asks the server at this URL, in place of the cloud''s own.'
                          field:
                            x-kubernetes-preserve-unknown-fields: true
                            description: 'For http: The rule reads this path in a JSON reply, such as `queues.mail.depth`, or sums a list of paths.'
                          servers:
                            x-kubernetes-preserve-unknown-fields: true
                            description: 'For kafka: The rule first connects to these brokers. Write HOST:PORT, or a list of them.'
                          sasl:
                            type: object
                            required:
                            - mechanism
                            properties:
                              mechanism:
                                type: string
                                description: The mechanism is plain, scram-sha-256, scram-sha-512 or oauthbearer.
                              username:
                                x-kubernetes-preserve-unknown-fields: true
                                properties:
                                  secret:
                                    type: string
                                    description: A Secret in the resource's namespace.
                                  key:
                                    type: string
                                    description: The key within the Secret.
                                required:
                                - secret
                                - key
                                maxProperties: 2
                                description: This is the user's name or, with 'token_url', the OAuth client's id.
                              password:
                                x-kubernetes-preserve-unknown-fields: true
                                properties:
                                  secret:
                                    type: string
                                    description: A Secret in the resource's namespace.
                                  key:
                                    type: string
                                    description: The key within the Secret.
                                required:
                                - secret
                                - key
                                maxProperties: 2
                                description: This is the user's password or, with 'token_url', the OAuth client's secret.
                              token:
                                x-kubernetes-preserve-unknown-fields: true
                                properties:
                                  secret:
                                    type: string
                                    description: A Secret in the resource's namespace.
                                  key:
                                    type: string
                                    description: The key within the Secret.
                                required:
                                - secret
                                - key
                                maxProperties: 2
                                description: With oauthbearer, this token is sent as it is.
                            description: 'For kafka: The rule logs in with this SASL mechanism and these credentials.'
                          group:
                            x-kubernetes-preserve-unknown-fields: true
                            description: 'For kafka: The rule reads the lag of this consumer group.

                              For redis: In a stream, only the entries that this consumer group has not read or acknowledged count.'
                          partitions:
                            x-kubernetes-preserve-unknown-fields: true
                            description: 'For kafka: Only these partitions count, such as [0, 4-7]. By default all do.'
                          offset_reset:
                            type: string
                            enum:
                            - latest
                            - earliest
                            description: 'For kafka: The consumers begin here in a partition without a commit. It is their auto.offset.reset. Default: latest.'
                          isolation_level:
                            type: string
                            enum:
                            - read_committed
                            - read_uncommitted
                            description: 'For kafka: With ''read_uncommitted'', the messages of open and aborted transactions count too. Default: read_committed.'
                          await_commit:
                            type: boolean
                            description: 'For kafka: With ''latest'', a consumer stays until every partition has a commit, so nothing is skipped. Default: true.'
                          cap:
                            type: string
                            enum:
                            - partitions
                            - lagging
                            - none
                            description: 'For kafka: The rule proposes no more workers than there are partitions, or partitions with a lag. Default: partitions.'
                          selector:
                            x-kubernetes-preserve-unknown-fields: true
                            description: 'For kubernetes_pods: The pods that match this label selector count, such as app=web,tier in (a,b).'
                          consumer:
                            x-kubernetes-preserve-unknown-fields: true
                            description: 'For nats: This is the name of the durable consumer that the workers share.'
                          credentials:
                            x-kubernetes-preserve-unknown-fields: true
                            properties:
                              secret:
                                type: string
                                description: A Secret in the resource's namespace.
                              key:
                                type: string
                                description: The key within the Secret.
                            required:
                            - secret
                            - key
                            maxProperties: 2
                            description: 'For nats: The rule logs in with this text of a .creds file, or with this NKey seed.'
                          domain:
                            x-kubernetes-preserve-unknown-fields: true
                            description: 'For nats: The stream is in this JetStream domain. The default is the server''s own.'
                          tls_first:
                            type: boolean
                            description: 'For nats: TLS begins before the server''s greeting, as a server with handshake_first requires. Default: false.'
                          account:
                            x-kubernetes-preserve-unknown-fields: true
                            description: 'For nats: The monitoring endpoint is asked about this account. By default that is $G.'
                          region:
                            x-kubernetes-preserve-unknown-fields: true
                            description: 'For object_storage, sqs: The rule uses this AWS region. The default comes from AWS''s variables or configuration.'
                          access_key_id:
                            x-kubernetes-preserve-unknown-fields: true
                            properties:
                              secret:
                                type: string
                                description: A Secret in the resource's namespace.
                              key:
                                type: string
                                description: The key within the Secret.
                            required:
                            - secret
                            - key
                            maxProperties: 2
                            description: 'For object_storage, sqs: The rule logs in with this access key. By default it uses the controller''s variables, profile or role.'
                          secret_access_key:
                            x-kubernetes-preserve-unknown-fields: true
                            properties:
                              secret:
                                type: string
                                description: A Secret in the resource's namespace.
                              key:
                                type: string
                                description: The key within the Secret.
                            required:
                            - secret
                            - key
                            maxProperties: 2
                            description: 'For object_storage, sqs: This is the secret key that goes with `access_key_id`.'
                          session_token:
                            x-kubernetes-preserve-unknown-fields: true
                            properties:
                              secret:
                                type: string
                                description: A Secret in the resource's namespace.
                              key:
                                type: string
                                description: The key within the Secret.
                            required:
                            - secret
                            - key
                            maxProperties: 2
                            description: 'For object_storage, sqs: This is the session token, which temporary keys need.'
                          role_arn:
                            x-kubernetes-preserve-unknown-fields: true
                            properties:
                              secret:
                                type: string
                                description: A Secret in the resource's namespace.
                              key:
                                type: string
                                description: The key within the Secret.
                            required:
                            - secret
                            - key
                            maxProperties: 2
                            description: 'For object_storage, sqs: The rule uses its login to assume this role.'
                          external_id:
                            x-kubernetes-preserve-unknown-fields: true
                            properties:
                              secret:
                                type: string
                                description: A Secret in the resource's namespace.
                              key:
                                type: string
                                description: The key within the Secret.
                            required:
                            - secret
                            - key
                            maxProperties: 2
                            description: 'For object_storage, sqs: This external ID is sent when the role is assumed.'
                          glob:
                            x-kubernetes-preserve-unknown-fields: true
                            description: 'For object_storage: Only objects that match this pattern count, such as `**/*.csv`. It applies to what follows the directory, or the URL''s last slash.'
                          query:
                            x-kubernetes-preserve-unknown-fields: true
                            description: 'For prometheus: This PromQL must give a scalar, or exactly one series.

                              For sql: This SELECT must give one row of one column.'
                          parameters:
                            type: object
                            additionalProperties:
                              x-kubernetes-preserve-unknown-fields: true
                            description: 'For prometheus: These parameters are added to the request, such as Thanos''s partial_response.'
                          zero_if:
                            type: array
                            items:
                              type: string
                              enum:
                              - empty
                              - nan
                              - infinite
                              - negative
                            description: 'For prometheus: A result that is empty, nan, infinite or negative reads 0 if this list names it, and is otherwise unavailable. A quantile or an average of no requests is NaN.'
                          vhost:
                            x-kubernetes-preserve-unknown-fields: true
                            description: 'For rabbitmq: The queues are in this vhost. The default is the one in the URL, or else `/`.'
                          find_holds:
                            type: boolean
                            description: 'For rabbitmq: A worker that has unacknowledged messages has a hold. This needs the management API. Default: true.

                              For redis: Ebbtide asks Redis which workers have a task. They have a hold, and their tasks count. Default: true.'
                          key:
                            x-kubernetes-preserve-unknown-fields: true
                            description: 'For redis: The rule sums the sizes of this key, or of this list of keys.'
                          cluster:
                            type: boolean
                            description: 'For redis: The URL''s hosts, with commas between them, are nodes of a Redis Cluster. Default: false.'
                          due:
                            type: string
                            enum:
                            - seconds
                            - milliseconds
                            description: 'For redis: Scores in sorted sets are Unix times in this unit, and only members that are due count.'
                          scheduled:
                            type: boolean
                            description: 'For rq: Scheduled jobs and retries count once they are due, and a worker is replaced if the pool has lost its scheduler. The workers need --with-scheduler. Default: true.'
                          requeue_stranded:
                            type: boolean
                            description: 'For rq: A job that a worker took but never started is put back. This is the rule''s only write. Default: true.'
                          in_flight:
                            type: boolean
                            description: 'For sqs: Messages that were received and not yet deleted count too. Default: true.'
                          delayed:
                            type: boolean
                            description: 'For sqs: Messages whose delay has not passed count too. Default: false.'
                          path:
                            type: string
                            description: 'For worker_metric: Each worker serves its metrics at this path. Default: /metrics.'
                          port:
                            x-kubernetes-int-or-string: true
                            description: 'For worker_metric: Each pod serves its metrics at this port. By default it is the worker''s own $PORT.'
                          combine:
                            type: string
                            enum:
                            - sum
                            - mean
                            - max
                            description: 'For worker_metric: This combines one worker''s series into one value. The workers'' values are always summed. Default: sum.'
                          busy:
                            x-kubernetes-preserve-unknown-fields: true
                            description: 'For worker_metric: A worker has a hold while a series that matches this selector, or list, is above 0.'
                      description: These rules work like a pool's, but count vreplicas instead of workers.
                    max_vreplicas:
                      x-kubernetes-int-or-string: true
                      description: The rules may ask for at most this many vreplicas. A tenant with `rules` needs this key.
                    downscale_delay:
                      x-kubernetes-preserve-unknown-fields: true
                      description: 'The tenant shrinks only to the highest count that its rules wanted during this time. Default: 60.'
                description: 'For shards: The pool has these tenants, by name, as well as those that are added through the API.'
              master_profile:
                type: string
                description: 'For spark: On a cluster, the master asks for the cores and memory of this profile.'
              busy_probe:
                x-kubernetes-preserve-unknown-fields: true
                properties:
                  path:
                    type: string
                    description: The probe requests this HTTP path on the worker's port.
                  headers:
                    type: object
                    additionalProperties:
                      x-kubernetes-preserve-unknown-fields: true
                    description: The request has these headers.
                  post_data:
                    x-kubernetes-preserve-unknown-fields: true
                    description: The request is a POST with this JSON.
                  run:
                    x-kubernetes-preserve-unknown-fields: true
                    description: The probe runs this command with the worker's variables, in place of a request.
                  timeout:
                    x-kubernetes-preserve-unknown-fields: true
                    description: 'One answer may take this long. Default: 5.'
                  interval:
                    x-kubernetes-preserve-unknown-fields: true
                    description: 'The time between two polls. Default: 1.'
                description: 'For workers: This probe asks a worker that declares no holds whether it is busy. Write an HTTP path, or a map.'
              workload:
                type: object
                required:
                - kind
                - name
                properties:
                  kind:
                    type: string
                    description: The kind is Deployment, StatefulSet, ReplicaSet, or any other that has a scale subresource.
                  name:
                    type: string
                    description: This is the name of the workload.
                  container:
                    type: string
                    description: In a pod that has several containers, this one is the worker.
                description: Ebbtide scales this existing workload, instead of creating pods.
              shape:
                type: string
                enum:
                - pod
                - statefulset
                - job
                - deployment
                description: Ebbtide creates objects of this kind. The default is single pods, or behind KEDA a Deployment.
              pod_template:
                x-kubernetes-preserve-unknown-fields: true
                description: This `metadata` and `spec` are merged into each pod that Ebbtide creates.
              ebbtide_image:
                type: string
                description: The pods of a jobs pool copy Ebbtide's evaluator from this image. The default is the controller's EBBTIDE_IMAGE.
          status:
            type: object
            default:
              observedGeneration: -1
            properties:
              observedGeneration:
                type: integer
                description: The generation of the spec that this status is about.
              desired:
                type: integer
                description: The workers that the pool should have.
              replicas:
                type: integer
                description: The workers that are starting, ready or draining.
              ready:
                type: integer
                description: The workers that are ready.
              held:
                type: integer
                description: The workers that hold work, and so will not be stopped.
              reason:
                type: string
                description: The main reason for the pool's state.
              problems:
                type: array
                items:
                  type: string
              conditions:
                description: Ready, and Stalled while the spec cannot be used.
                type: array
                x-kubernetes-list-type: map
                x-kubernetes-list-map-keys:
                - type
                items:
                  type: object
                  required:
                  - type
                  properties:
                    type:
                      type: string
                    status:
                      type: string
                    reason:
                      type: string
                    message:
                      type: string
                    lastTransitionTime:
                      type: string
                    observedGeneration:
                      type: integer
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: pools.autoscaling.ebbtide
spec:
  matchConstraints:
    resourceRules:
    - apiGroups:
      - autoscaling.ebbtide
      apiVersions:
      - v1alpha1
      resources:
      - pools
      operations:
      - CREATE
      - UPDATE
  matchConditions:
  - name: spec-changed
    expression: oldObject == null || object.spec != oldObject.spec
  variables:
  - name: keysBy_kind
    expression: '{"dask": ["allocation_ratio", "backend", "canary_time", "downscale_delay", "drain_order", "drain_timeout", "ebbtide_image", "env", "finishes_on_sigterm", "image", "kind", "max_downscale_step", "max_replicas", "max_replicas_per_group", "max_surge", "max_upscale_step", "merge_conflicts", "min_replicas", "pod_template", "port", "price", "priority", "profile", "profiles", "readiness_probe", "rollback_window", "rules", "run", "scale", "scheduler_profile", "shape", "spare_replicas", "start_timeout", "step_interval", "stop_signal", "stop_timeout", "upscale_delay", "weight", "workdir", "workload"], "jobs": ["application", "applications", "backend", "canary_time", "downscale_delay", "drain_order", "drain_timeout", "ebbtide_image", "env", "finishes_on_sigterm", "image", "jobs_per_replica", "kind", "lease", "max_downscale_step", "max_replicas", "max_replicas_per_group", "max_surge", "max_upscale_step", "min_replicas", "mode", "on_time", "pod_template", "port", "price", "priority", "profile", "readiness_probe", "rollback_window", "rules", "run", "scale", "shape", "spare_replicas", "step_interval", "stop_signal", "stop_timeout", "target_wait", "upscale_delay", "weight", "workdir", "workload"], "service": ["affinity", "backend", "balance", "canary_time", "cancel_on_disconnect", "concurrency", "connection_reuse", "downscale_delay", "drain_order", "drain_timeout", "ebbtide_image", "env", "finishes_on_sigterm", "image", "kind", "listen", "max_downscale_step", "max_queue", "max_replicas", "max_surge", "max_upscale_step", "min_replicas", "on_time", "pod_template", "port", "price", "priority", "profile", "protocol", "qps_window", "queue_timeout", "readiness_probe", "rollback_window", "route", "rules", "run", "scale", "shape", "spare_replicas", "step_interval", "stop_signal", "stop_timeout", "stream_timeout", "target_concurrency", "target_qps_per_replica", "target_wait", "trust_forwarded", "uncounted", "upscale_delay", "weight", "workdir", "workload"], "shards": ["backend", "canary_time", "capacity", "descheduler", "downscale_delay", "drain_order", "drain_timeout", "ebbtide_image", "env", "finishes_on_sigterm", "handoff", "image", "kind", "lease", "max_downscale_step", "max_replicas", "max_surge", "max_upscale_step", "min_replicas", "pod_template", "port", "price", "priority", "profile", "readiness_probe", "rollback_window", "rules", "run", "scale", "scale_step", "scheduler", "shape", "spare_replicas", "step_interval", "stop_signal", "stop_timeout", "tenants", "upscale_delay", "weight", "workdir", "workload"], "spark": ["allocation_ratio", "backend", "canary_time", "downscale_delay", "drain_order", "drain_timeout", "ebbtide_image", "env", "finishes_on_sigterm", "image", "kind", "master_profile", "max_downscale_step", "max_replicas", "max_replicas_per_group", "max_surge", "max_upscale_step", "min_replicas", "pod_template", "port", "price", "priority", "profile", "profiles", "readiness_probe", "rollback_window", "rules", "run", "scale", "shape", "spare_replicas", "step_interval", "stop_signal", "stop_timeout", "upscale_delay", "weight", "workdir", "workload"], "workers": ["backend", "busy_probe", "canary_time", "concurrency", "downscale_delay", "drain_order", "drain_timeout", "ebbtide_image", "env", "finishes_on_sigterm", "image", "kind", "max_downscale_step", "max_replicas", "max_surge", "max_upscale_step", "min_replicas", "on_time", "pod_template", "port", "price", "priority", "profile", "readiness_probe", "rollback_window", "rules", "run", "scale", "shape", "spare_replicas", "step_interval", "stop_signal", "stop_timeout", "target_wait", "upscale_delay", "weight", "workdir", "workload"]}'
  - name: keysBy_type
    expression: '{"azure_service_bus": ["activation", "add_holds", "connection_string", "fallback", "interval", "name", "pattern", "queue", "subscription", "target", "timeout", "tls", "topic", "type"], "ballista": ["activation", "add_holds", "fallback", "headers", "interval", "name", "password", "result_ttl", "target", "timeout", "tls", "token", "type", "url", "username"], "celery": ["activation", "add_holds", "control_exchange", "fallback", "inspect", "interval", "name", "password", "prefetch", "prefix", "queue", "sentinel", "separator", "target", "timeout", "tls", "type", "url", "username"], "cpu": ["activation", "add_holds", "container", "fallback", "interval", "name", "of", "target", "timeout", "type", "warmup"], "cron": ["end", "max_replicas", "min_replicas", "name", "start", "timezone", "type"], "event": ["activation", "add", "add_holds", "fallback", "name", "signing_secret", "target", "token", "ttl", "type", "value"], "external": ["activation", "add_holds", "address", "fallback", "interval", "metadata", "metric", "name", "object_name", "stream", "target", "timeout", "tls", "type", "use_activity"], "formula": ["activation", "add_holds", "expression", "fallback", "name", "target", "type"], "gcp_pubsub": ["activation", "add_holds", "endpoint", "fallback", "interval", "max_age", "measure", "name", "service_account_key", "subscription", "target", "timeout", "tls", "type"], "http": ["activation", "add_holds", "fallback", "field", "headers", "interval", "metric", "name", "password", "target", "timeout", "tls", "token", "type", "url", "username"], "kafka": ["activation", "add_holds", "await_commit", "cap", "fallback", "group", "interval", "isolation_level", "name", "offset_reset", "partitions", "sasl", "servers", "target", "timeout", "tls", "topic", "type"], "kubernetes_pods": ["activation", "add_holds", "fallback", "name", "selector", "target", "type"], "memory": ["activation", "add_holds", "container", "fallback", "interval", "name", "of", "target", "timeout", "type", "warmup"], "nats": ["account", "activation", "add_holds", "consumer", "credentials", "domain", "fallback", "interval", "name", "password", "stream", "target", "timeout", "tls", "tls_first", "token", "type", "url", "username"], "object_storage": ["access_key_id", "activation", "add_holds", "endpoint", "external_id", "fallback", "glob", "interval", "measure", "name", "region", "role_arn", "secret_access_key", "session_token", "target", "timeout", "tls", "type", "url"], "prometheus": ["activation", "add_holds", "fallback", "headers", "interval", "name", "parameters", "password", "query", "target", "timeout", "tls", "token", "type", "url", "username", "zero_if"], "rabbitmq": ["activation", "add_holds", "fallback", "find_holds", "interval", "name", "password", "pattern", "queue", "target", "timeout", "tls", "token", "type", "url", "username", "vhost"], "redis": ["activation", "add_holds", "cluster", "due", "fallback", "find_holds", "group", "interval", "key", "name", "password", "pattern", "sentinel", "target", "timeout", "tls", "type", "url", "username"], "rq": ["activation", "add_holds", "fallback", "interval", "name", "password", "prefix", "queue", "requeue_stranded", "scheduled", "sentinel", "target", "timeout", "tls", "type", "url", "username"], "sql": ["activation", "add_holds", "fallback", "interval", "name", "password", "query", "target", "timeout", "tls", "type", "url", "username"], "sqs": ["access_key_id", "activation", "add_holds", "delayed", "endpoint", "external_id", "fallback", "in_flight", "interval", "name", "queue", "region", "role_arn", "secret_access_key", "session_token", "target", "timeout", "tls", "type"], "worker_metric": ["activation", "add_holds", "busy", "combine", "fallback", "headers", "interval", "metric", "name", "path", "port", "target", "timeout", "token", "type"]}'
  - name: wrong0
    expression: '(type(dyn(object.spec)) == map ? [dyn(object.spec)].map(it, it.filter(key, !(key in variables.keysBy_kind[(has(it.kind) ? it.kind : ''workers'')])).join('', ''))[0] : '''')'
  - name: wrong1
    expression: '(type(dyn(object.spec)) == map ? (has(dyn(object.spec).rules) ? (type(dyn(object.spec).rules) == list ? dyn(object.spec).rules.map(each1, (type(each1) == map ? [each1].map(it, it.filter(key, !(key in variables.keysBy_type[(has(it.type) ? it.type : '''')])).join('', ''))[0] : '''')).filter(keys, keys != '''').join('', '') : '''') : '''') : '''')'
  - name: wrong2
    expression: '(type(dyn(object.spec)) == map ? (has(dyn(object.spec).rules) ? (type(dyn(object.spec).rules) == list ? dyn(object.spec).rules.map(each2, (type(each2) == map ? (has(each2.tls) ? (type(each2.tls) == map ? [each2.tls].map(it, it.filter(key, !(key in ["ca", "cert", "key", "key_password", "verify"])).join('', ''))[0] : '''') : '''') : '''')).filter(keys, keys != '''').join('', '') : '''') : '''') : '''')'
  - name: wrong3
    expression: '(type(dyn(object.spec)) == map ? (has(dyn(object.spec).readiness_probe) ? (type(dyn(object.spec).readiness_probe) == map ? [dyn(object.spec).readiness_probe].map(it, it.filter(key, !(key in ["path", "headers", "post_data", "run", "timeout", "tcp", "grpc", "service", "interval", "deadline", "failures"])).join('', ''))[0] : '''') : '''') : '''')'
  - name: wrong4
    expression: '(type(dyn(object.spec)) == map ? (has(dyn(object.spec).uncounted) ? (type(dyn(object.spec).uncounted) == map ? [dyn(object.spec).uncounted].map(it, it.filter(key, !(key in ["path", "status", "body", "content_type"])).join('', ''))[0] : '''') : '''') : '''')'
  - name: wrong5
    expression: '(type(dyn(object.spec)) == map ? (has(dyn(object.spec).scheduler) ? (type(dyn(object.spec).scheduler) == map ? [dyn(object.spec).scheduler].map(it, it.filter(key, !(key in ["predicates", "priorities"])).join('', ''))[0] : '''') : '''') : '''')'
  - name: wrong6
    expression: '(type(dyn(object.spec)) == map ? (has(dyn(object.spec).scheduler) ? (type(dyn(object.spec).scheduler) == map ? (has(dyn(object.spec).scheduler.predicates) ? (type(dyn(object.spec).scheduler.predicates) == list ? dyn(object.spec).scheduler.predicates.map(each1, (type(each1) == map ? [each1].map(it, it.filter(key, !(key in ["name", "args"])).join('', ''))[0] : '''')).filter(keys, keys != '''').join('', '') : '''') : '''') : '''') : '''') : '''')'
  - name: wrong7
    expression: '(type(dyn(object.spec)) == map ? (has(dyn(object.spec).scheduler) ? (type(dyn(object.spec).scheduler) == map ? (has(dyn(object.spec).scheduler.priorities) ? (type(dyn(object.spec).scheduler.priorities) == list ? dyn(object.spec).scheduler.priorities.map(each1, (type(each1) == map ? [each1].map(it, it.filter(key, !(key in ["name", "args", "weight"])).join('', ''))[0] : '''')).filter(keys, keys != '''').join('', '') : '''') : '''') : '''') : '''') : '''')'
  - name: wrong8
    expression: '(type(dyn(object.spec)) == map ? (has(dyn(object.spec).descheduler) ? (type(dyn(object.spec).descheduler) == map ? [dyn(object.spec).descheduler].map(it, it.filter(key, !(key in ["predicates", "priorities"])).join('', ''))[0] : '''') : '''') : '''')'
  - name: wrong9
    expression: '(type(dyn(object.spec)) == map ? (has(dyn(object.spec).descheduler) ? (type(dyn(object.spec).descheduler) == map ? (has(dyn(object.spec).descheduler.predicates) ? (type(dyn(object.spec).descheduler.predicates) == list ? dyn(object.spec).descheduler.predicates.map(each1, (type(each1) == map ? [each1].map(it, it.filter(key, !(key in ["name", "args"])).join('', ''))[0] : '''')).filter(keys, keys != '''').join('', '') : '''') : '''') : '''') : '''') : '''')'
  - name: wrong10
    expression: '(type(dyn(object.spec)) == map ? (has(dyn(object.spec).descheduler) ? (type(dyn(object.spec).descheduler) == map ? (has(dyn(object.spec).descheduler.priorities) ? (type(dyn(object.spec).descheduler.priorities) == list ? dyn(object.spec).descheduler.priorities.map(each1, (type(each1) == map ? [each1].map(it, it.filter(key, !(key in ["name", "args", "weight"])).join('', ''))[0] : '''')).filter(keys, keys != '''').join('', '') : '''') : '''') : '''') : '''') : '''')'
  - name: wrong11
    expression: '(type(dyn(object.spec)) == map ? (has(dyn(object.spec).tenants) ? (type(dyn(object.spec).tenants) == map ? dyn(object.spec).tenants.map(each3, (type(dyn(object.spec).tenants[each3]) == map ? (has(dyn(object.spec).tenants[each3].rules) ? (type(dyn(object.spec).tenants[each3].rules) == list ? dyn(object.spec).tenants[each3].rules.map(each1, (type(each1) == map ? [each1].map(it, it.filter(key, !(key in variables.keysBy_type[(has(it.type) ? it.type : '''')])).join('', ''))[0] : '''')).filter(keys, keys != '''').join('', '') : '''') : '''') : '''')).filter(keys, keys != '''').join('', '') : '''') : '''') : '''')'
  - name: wrong12
    expression: '(type(dyn(object.spec)) == map ? (has(dyn(object.spec).tenants) ? (type(dyn(object.spec).tenants) == map ? dyn(object.spec).tenants.map(each4, (type(dyn(object.spec).tenants[each4]) == map ? (has(dyn(object.spec).tenants[each4].rules) ? (type(dyn(object.spec).tenants[each4].rules) == list ? dyn(object.spec).tenants[each4].rules.map(each2, (type(each2) == map ? (has(each2.tls) ? (type(each2.tls) == map ? [each2.tls].map(it, it.filter(key, !(key in ["ca", "cert", "key", "key_password", "verify"])).join('', ''))[0] : '''') : '''') : '''')).filter(keys, keys != '''').join('', '') : '''') : '''') : '''')).filter(keys, keys != '''').join('', '') : '''') : '''') : '''')'
  - name: wrong13
    expression: '(type(dyn(object.spec)) == map ? (has(dyn(object.spec).busy_probe) ? (type(dyn(object.spec).busy_probe) == map ? [dyn(object.spec).busy_probe].map(it, it.filter(key, !(key in ["path", "headers", "post_data", "run", "timeout", "interval"])).join('', ''))[0] : '''') : '''') : '''')'
  validations:
  - expression: variables.wrong0 == ''
    messageExpression: '''spec has keys that belong to another kind: '' + variables.wrong0'
  - expression: variables.wrong1 == ''
    messageExpression: '''spec.rules[] has keys that belong to another type: '' + variables.wrong1'
  - expression: variables.wrong2 == ''
    messageExpression: '''spec.rules[].tls has unknown keys: '' + variables.wrong2'
  - expression: variables.wrong3 == ''
    messageExpression: '''spec.readiness_probe has unknown keys: '' + variables.wrong3'
  - expression: variables.wrong4 == ''
    messageExpression: '''spec.uncounted has unknown keys: '' + variables.wrong4'
  - expression: variables.wrong5 == ''
    messageExpression: '''spec.scheduler has unknown keys: '' + variables.wrong5'
  - expression: variables.wrong6 == ''
    messageExpression: '''spec.scheduler.predicates[] has unknown keys: '' + variables.wrong6'
  - expression: variables.wrong7 == ''
    messageExpression: '''spec.scheduler.priorities[] has unknown keys: '' + variables.wrong7'
  - expression: variables.wrong8 == ''
    messageExpression: '''spec.descheduler has unknown keys: '' + variables.wrong8'
  - expression: variables.wrong9 == ''
    messageExpression: '''spec.descheduler.predicates[] has unknown keys: '' + variables.wrong9'
  - expression: variables.wrong10 == ''
    messageExpression: '''spec.descheduler.priorities[] has unknown keys: '' + variables.wrong10'
  - expression: variables.wrong11 == ''
    messageExpression: '''spec.tenants.*.rules[] has keys that belong to another type: '' + variables.wrong11'
  - expression: variables.wrong12 == ''
    messageExpression: '''spec.tenants.*.rules[].tls has unknown keys: '' + variables.wrong12'
  - expression: variables.wrong13 == ''
    messageExpression: '''spec.busy_probe has unknown keys: '' + variables.wrong13'
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: pools.autoscaling.ebbtide
spec:
  policyName: pools.autoscaling.ebbtide
  validationActions:
  - Deny
