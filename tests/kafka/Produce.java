import java.nio.file.Files;
import java.nio.file.Path;
import java.util.Map;
import org.apache.kafka.clients.producer.KafkaProducer;
import org.apache.kafka.clients.producer.ProducerRecord;
import org.apache.kafka.common.serialization.StringSerializer;

/**
 * Arguments: the brokers, the topic, then files named after codecs, of "key TAB value" lines.
 * Each file is sent in one transaction, after an aborted one that names other devices.
 */
class Produce {
    public static void main(String[] arguments) throws Exception {
        for (int file = 2; file < arguments.length; file++) {
            Map<String, Object> options = Map.of(
                "bootstrap.servers", arguments[0],
                "transactional.id", arguments[1],
                "compression.type", arguments[file]);
            try (var producer = new KafkaProducer<>(options, new StringSerializer(), new StringSerializer())) {
                producer.initTransactions();
                for (boolean commit : new boolean[] {false, true}) {
                    producer.beginTransaction();
                    for (String line : Files.readAllLines(Path.of(arguments[file]))) {
                        String[] record = (commit ? line : line.replace("phone-", "ghost-")).split("\t");
                        producer.send(new ProducerRecord<>(arguments[1], record[0], record[1]));
                    }
                    producer.flush();
                    if (commit) {
                        producer.commitTransaction();
                    } else {
                        producer.abortTransaction();
                    }
                }
            }
        }
    }
}
