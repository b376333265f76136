import com.google.lf.a2a.v1.A2AServiceGrpc;
import com.google.lf.a2a.v1.CancelTaskRequest;
import com.google.lf.a2a.v1.Message;
import com.google.lf.a2a.v1.Part;
import com.google.lf.a2a.v1.Role;
import com.google.lf.a2a.v1.SendMessageConfiguration;
import com.google.lf.a2a.v1.SendMessageRequest;
import com.google.lf.a2a.v1.StreamResponse;
import com.google.lf.a2a.v1.Task;
import com.google.protobuf.Any;
import com.google.protobuf.InvalidProtocolBufferException;
import com.google.rpc.ErrorInfo;
import io.grpc.Grpc;
import io.grpc.InsecureChannelCredentials;
import io.grpc.ManagedChannel;
import io.grpc.Metadata;
import io.grpc.StatusRuntimeException;
import io.grpc.protobuf.StatusProto;
import io.grpc.stub.MetadataUtils;
import java.util.UUID;

/** Streams, resumes and cancels tasks of the demo agent. Usage: Client HOST:PORT */
public final class Client {
  private static SendMessageRequest say(String text, String taskId) {
    Message.Builder message =
        Message.newBuilder()
            .setMessageId(UUID.randomUUID().toString())
            .setTaskId(taskId)
            .setRole(Role.ROLE_USER)
            .addParts(Part.newBuilder().setText(text));
    return SendMessageRequest.newBuilder().setMessage(message).build();
  }

  private static void printEvent(StreamResponse event) {
    if (event.hasArtifactUpdate()) {
      String text = event.getArtifactUpdate().getArtifact().getParts(0).getText();
      System.out.println("chunk: " + text.split("\\s")[0]);
    } else if (event.hasStatusUpdate()) {
      System.out.println("status: " + event.getStatusUpdate().getStatus().getState());
    }
  }

  private static ErrorInfo errorInfo(StatusRuntimeException error) throws InvalidProtocolBufferException {
    for (Any detail : StatusProto.fromStatusAndTrailers(error.getStatus(), error.getTrailers()).getDetailsList()) {
      if (detail.is(ErrorInfo.class)) {
        return detail.unpack(ErrorInfo.class);
      }
    }
    throw error;
  }

  public static void main(String[] args) throws InvalidProtocolBufferException {
    ManagedChannel channel = Grpc.newChannelBuilder(args[0], InsecureChannelCredentials.create()).build();
    Metadata headers = new Metadata();
    headers.put(Metadata.Key.of("a2a-version", Metadata.ASCII_STRING_MARSHALLER), "1.0");
    var agent =
        A2AServiceGrpc.newBlockingStub(channel).withInterceptors(MetadataUtils.newAttachHeadersInterceptor(headers));

    agent.sendStreamingMessage(say("chunks 3", "")).forEachRemaining(Client::printEvent);

    Task task = agent.sendMessage(say("ask", "")).getTask();
    System.out.println("asked: " + task.getStatus().getState());
    task = agent.sendMessage(say("echo hello", task.getId())).getTask();
    System.out.println("resumed: " + task.getStatus().getState() + " " + task.getArtifacts(0).getParts(0).getText());

    var immediately = SendMessageConfiguration.newBuilder().setReturnImmediately(true);
    task = agent.sendMessage(say("hold", "").toBuilder().setConfiguration(immediately).build()).getTask();
    CancelTaskRequest cancel = CancelTaskRequest.newBuilder().setId(task.getId()).build();
    System.out.println("canceled: " + agent.cancelTask(cancel).getStatus().getState());

    try {
      agent.cancelTask(cancel);
    } catch (StatusRuntimeException error) {
      ErrorInfo info = errorInfo(error);
      System.out.println("cancel again: " + info.getReason() + " " + info.getMetadataOrThrow("state"));
    }
    channel.shutdown();
  }
}
