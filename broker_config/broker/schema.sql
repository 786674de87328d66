CREATE TABLE IF NOT EXISTS messages (id INTEGER PRIMARY KEY AUTOINCREMENT, queue TEXT, body TEXT);
CREATE INDEX IF NOT EXISTS by_queue ON messages (queue, id);

CREATE TABLE IF NOT EXISTS bindings (
    exchange TEXT, routing_key TEXT, pattern TEXT, queue TEXT, PRIMARY KEY (exchange, routing_key, queue)
);

-- A listener reads only the broadcasts that were added after it began to listen.
CREATE TABLE IF NOT EXISTS broadcasts (id INTEGER PRIMARY KEY AUTOINCREMENT, exchange TEXT, body TEXT);
CREATE TRIGGER IF NOT EXISTS keep_recent AFTER INSERT ON broadcasts BEGIN
    DELETE FROM broadcasts WHERE id <= new.id - 1000;
END
