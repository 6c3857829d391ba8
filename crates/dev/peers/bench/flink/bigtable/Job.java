// The connector's hook for another address is private to its package.
package org.apache.beam.sdk.io.gcp.bigtable;

import com.google.cloud.bigtable.admin.v2.BigtableInstanceAdminSettings;
import com.google.cloud.bigtable.admin.v2.BigtableTableAdminClient;
import com.google.cloud.bigtable.admin.v2.BigtableTableAdminSettings;
import com.google.cloud.bigtable.admin.v2.models.CreateTableRequest;
import com.google.cloud.bigtable.data.v2.BigtableDataSettings;
import com.google.cloud.bigtable.data.v2.models.ChangeStreamMutation;
import com.google.cloud.bigtable.data.v2.models.Entry;
import com.google.cloud.bigtable.data.v2.models.SetCell;
import com.google.protobuf.ByteString;
import java.io.BufferedOutputStream;
import java.io.IOException;
import java.io.OutputStream;
import java.io.Serializable;
import java.nio.channels.Channels;
import java.nio.channels.WritableByteChannel;
import java.nio.file.Files;
import java.nio.file.Path;
import java.util.List;
import java.util.UUID;
import org.apache.beam.runners.flink.FlinkPipelineOptions;
import org.apache.beam.runners.flink.FlinkRunner;
import org.apache.beam.sdk.Pipeline;
import org.apache.beam.sdk.extensions.gcp.auth.NoopCredentialFactory;
import org.apache.beam.sdk.extensions.gcp.options.GcpOptions;
import org.apache.beam.sdk.io.FileIO;
import org.apache.beam.sdk.io.gcp.bigtable.changestreams.dao.BigtableClientOverride;
import org.apache.beam.sdk.options.PipelineOptionsFactory;
import org.apache.beam.sdk.transforms.DoFn;
import org.apache.beam.sdk.transforms.ParDo;
import org.apache.beam.sdk.transforms.windowing.AfterProcessingTime;
import org.apache.beam.sdk.transforms.windowing.GlobalWindows;
import org.apache.beam.sdk.transforms.windowing.Repeatedly;
import org.apache.beam.sdk.transforms.windowing.Window;
import org.apache.beam.sdk.values.KV;
import org.joda.time.Duration;
import org.joda.time.Instant;
import weirmark.bench.Cluster;
import weirmark.bench.JsonLine;
import weirmark.oracles.Loopback;

/**
 * Writes a table's changes into files of JSON lines, with Beam's connector and file writer on Flink.
 *
 * <p>Its arguments are the server's address, the sink's folder, the checkpoints' folder, the address that describes
 * the app profile, the address of a server for the connector's metadata table, and the start time.
 */
public final class Job {
  private static final String NAME = "bench";
  private static final String METADATA_INSTANCE = "metadata";

  private Job() {}

  public static void main(String[] arguments) throws IOException {
    Cluster.exitOnFailure();
    Path checkpoints = Path.of(arguments[2]);
    List<String> settings =
        Cluster.settings(checkpoints).entrySet().stream().map(it -> it.getKey() + ": " + it.getValue()).toList();
    Files.write(checkpoints.resolve("flink-conf.yaml"), settings);
    FlinkPipelineOptions options = PipelineOptionsFactory.as(FlinkPipelineOptions.class);
    options.setRunner(FlinkRunner.class);
    options.setFlinkMaster("[local]");
    options.setFlinkConfDir(checkpoints.toString());
    options.setCheckpointingInterval(1000L);
    options.setParallelism(1);
    // These three save copies and counters that a tuned job would turn off.
    options.setObjectReuse(true);
    options.setFasterCopy(true);
    options.setDisableMetrics(true);
    options.as(GcpOptions.class).setProject(NAME);
    options.as(GcpOptions.class).setCredentialFactoryClass(NoopCredentialFactory.class);

    Addresses addresses = new Addresses(arguments[0], arguments[3], arguments[4]);
    declareTable(addresses);
    Pipeline pipeline = Pipeline.create(options);
    pipeline
        .apply(
            BigtableIO.readChangeStream()
                .withProjectId(NAME)
                .withInstanceId(NAME)
                .withTableId(NAME)
                .withAppProfileId("default")
                .withChangeStreamName(NAME)
                // Flink's checkpoint holds the positions, so the connector must not resume by itself too.
                .withExistingPipelineOptions(BigtableIO.ExistingPipelineOptions.SKIP_CLEANUP)
                .withMetadataTableInstanceId(METADATA_INSTANCE)
                .withStartTime(Instant.parse(arguments[5]))
                .withBigtableClientOverride(addresses))
        .apply(ParDo.of(new Lines()))
        // Every change has the timestamp zero, so only the clock can end a file.
        .apply(
            Window.<byte[]>into(new GlobalWindows())
                .triggering(
                    Repeatedly.forever(
                        AfterProcessingTime.pastFirstElementInPane().plusDelayOf(Duration.standardSeconds(1))))
                .discardingFiredPanes())
        .apply(
            FileIO.<byte[]>write()
                .via(new Unchanged())
                .to(arguments[1])
                // After a restart, the same name would come again for other records, which would then be dropped.
                .withPrefix(UUID.randomUUID().toString())
                .withSuffix(".jsonl")
                .withNumShards(1));
    pipeline.run().waitUntilFinish();
  }

  /** The connector first asks whether the table exists, which only the metadata table's server can answer. */
  private static void declareTable(Addresses addresses) throws IOException {
    BigtableTableAdminSettings.Builder settings =
        BigtableTableAdminSettings.newBuilder().setProjectId(NAME).setInstanceId(NAME);
    addresses.updateTableAdminClientSettings(settings);
    try (BigtableTableAdminClient admin = BigtableTableAdminClient.create(settings.build())) {
      if (!admin.exists(NAME)) {
        admin.createTable(CreateTableRequest.of(NAME));
      }
    }
  }

  private static final class Lines extends DoFn<KV<ByteString, ChangeStreamMutation>, byte[]> {
    private static final long serialVersionUID = 1;
    private transient JsonLine line;

    @Setup
    public void open() throws IOException {
      line = new JsonLine();
    }

    @ProcessElement
    public void encode(@Element KV<ByteString, ChangeStreamMutation> element, OutputReceiver<byte[]> lines)
        throws IOException {
      ChangeStreamMutation change = element.getValue();
      line.json.writeStartObject();
      line.json.writeStringField("source_table", NAME);
      line.bytes("row_key", change.getRowKey());
      line.json.writeStringField("type", change.getType().name());
      line.json.writeStringField("source_cluster_id", change.getSourceClusterId());
      line.time("commit_timestamp", change.getCommitTime());
      line.json.writeNumberField("tiebreaker", change.getTieBreaker());
      line.json.writeArrayFieldStart("entries");
      for (Entry entry : change.getEntries()) {
        SetCell cell = (SetCell) entry;
        line.json.writeStartObject();
        line.json.writeStringField("kind", "set_cell");
        line.json.writeStringField("family", cell.getFamilyName());
        line.bytes("qualifier", cell.getQualifier());
        line.json.writeNumberField("timestamp_micros", cell.getTimestamp());
        line.bytes("value", cell.getValue());
        line.json.writeEndObject();
      }
      line.json.writeEndArray();
      line.json.writeEndObject();
      lines.output(line.take());
    }
  }

  private static final class Unchanged implements FileIO.Sink<byte[]> {
    private static final long serialVersionUID = 1;
    private transient OutputStream file;

    @Override
    public void open(WritableByteChannel channel) {
      file = new BufferedOutputStream(Channels.newOutputStream(channel), 1 << 16);
    }

    @Override
    public void write(byte[] line) throws IOException {
      file.write(line);
    }

    @Override
    public void flush() throws IOException {
      file.flush();
    }
  }

  private record Addresses(String source, String admin, String metadata)
      implements BigtableClientOverride, Serializable {
    @Override
    public void updateInstanceAdminClientSettings(BigtableInstanceAdminSettings.Builder settings) {
      Loopback.point(settings.stubSettings(), admin);
    }

    @Override
    public void updateTableAdminClientSettings(BigtableTableAdminSettings.Builder settings) {
      Loopback.point(settings.stubSettings(), metadata);
    }

    @Override
    public void updateDataClientSettings(BigtableDataSettings.Builder settings) {
      Loopback.point(settings, METADATA_INSTANCE.equals(settings.getInstanceId()) ? metadata : source);
    }
  }
}
