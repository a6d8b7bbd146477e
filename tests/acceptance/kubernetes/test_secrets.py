import redis

from tests.signals.scaling import scaled
from tests.support.servers import RedisServer


async def test_a_password_in_a_secret_rotates(cluster, tmp_path):
    def store(**data):
        secret = {"apiVersion": "v1", "kind": "Secret", "metadata": {"name": "broker"}}
        cluster.apply(secret | {"stringData": data})

    with (
        RedisServer(tmp_path, "--requirepass", "first-password") as server,
        redis.Redis.from_url(server.url, password="first-password") as client,
    ):
        client.rpush("q", "a")
        rule = {"type": "redis", "url": server.url, "key": "q", "target": 1, "interval": "100ms"}
        password = {"secret": "broker", "key": "password"}
        async with scaled(tmp_path, rule | {"password": password}) as pool:
            await pool.keeps(0, "cannot read the key password of Secret broker")
            store(other="x")
            await pool.keeps(0, "it has only other")
            store(password="first-password")
            await pool.reaches(1)

            client.config_set("requirepass", "second-password")
            client.client_kill_filter(_type="normal")
            client.rpush("q", "b")
            store(password="second-password")
            await pool.reaches(2)
