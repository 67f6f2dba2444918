import com.google.gson.JsonObject;
import com.google.gson.JsonParser;
import com.google.protobuf.Any;
import com.google.protobuf.InvalidProtocolBufferException;
import io.grpc.Grpc;
import io.grpc.InsecureChannelCredentials;
import io.grpc.StatusRuntimeException;
import io.grpc.protobuf.StatusProto;
import stowage.v1.StorageGrpc;
import stowage.v1.StorageOuterClass.*;
import stowage.v1.Types.ApiStatus;
import stowage.v1.Types.Document;

/** The life of one widget, against {@code stowage serve -c examples/quickstart}. */
public final class Example {
  private static final String WIDGETS = "widgets.example.com";
  private static final String NAMESPACE = "java";

  public static void main(String[] arguments) throws Exception {
    var address = arguments.length > 0 ? arguments[0] : "127.0.0.1:7379";
    var channel = Grpc.newChannelBuilder(address, InsecureChannelCredentials.create()).build();
    try {
      run(StorageGrpc.newBlockingStub(channel));
    } finally {
      channel.shutdownNow(); // Ends the watch too.
    }
  }

  private static void run(StorageGrpc.StorageBlockingStub storage) throws InvalidProtocolBufferException {
    var widget = json("""
        {"apiVersion": "example.com/v1", "kind": "Widget", "metadata": {"name": "demo"}, "spec": {"replicas": 1}}""");
    var create = CreateRequest.newBuilder().setResource(WIDGETS).setNamespace(NAMESPACE).setObject(widget);
    print("created", storage.create(create.build()).getObject());
    var get = GetRequest.newBuilder().setResource(WIDGETS).setNamespace(NAMESPACE).setName("demo").build();
    print("got", storage.get(get).getObject());

    var list = storage.list(ListRequest.newBuilder().setResource(WIDGETS).setNamespace(NAMESPACE).build());
    list.getItemsList().forEach(item -> print("listed", item));

    // The server applies a patch again if another writer gets in between.
    var update = GuaranteedUpdateRequest.newBuilder().setResource(WIDGETS).setNamespace(NAMESPACE).setName("demo")
        .setMergePatch(json("{\"spec\": {\"replicas\": 2}}"));
    print("updated", storage.guaranteedUpdate(update.build()).getObject());
    var delete = DeleteRequest.newBuilder().setResource(WIDGETS).setNamespace(NAMESPACE).setName("demo");
    print("deleted", storage.delete(delete.build()).getObject());

    // A watch from the list's version misses nothing that happened since.
    var watch = storage.watch(WatchRequest.newBuilder().setResource(WIDGETS).setNamespace(NAMESPACE)
        .setResourceVersion(list.getResourceVersion()).build());
    for (var gone = false; !gone && watch.hasNext(); ) {
      for (Event event : watch.next().getEventsList()) {
        print("event " + event.getType().name().replace("EVENT_TYPE_", ""), event.getObject());
        gone |= event.getType() == EventType.EVENT_TYPE_DELETED;
      }
    }

    try {
      storage.get(get);
    } catch (StatusRuntimeException error) {
      var status = apiStatus(error);
      System.out.println("error " + status.getReason() + " " + status.getHttpCode());
    }
  }

  /** Throws the error again if it has no ApiStatus, which makes it the transport's. */
  private static ApiStatus apiStatus(StatusRuntimeException error) throws InvalidProtocolBufferException {
    for (Any detail : StatusProto.fromThrowable(error).getDetailsList()) {
      if (detail.is(ApiStatus.class)) {
        return detail.unpack(ApiStatus.class);
      }
    }
    throw error;
  }

  private static Document json(String text) {
    return Document.newBuilder().setJson(text).build();
  }

  private static void print(String what, Document document) {
    JsonObject widget = JsonParser.parseString(document.getJson()).getAsJsonObject();
    var name = widget.getAsJsonObject("metadata").get("name").getAsString();
    System.out.println(what + " " + name + " replicas=" + widget.getAsJsonObject("spec").get("replicas"));
  }
}
