// An agent on the official Go SDK. test_remote.py says what it does.
package main

import (
	"context"
	"fmt"
	"iter"
	"log"
	"log/slog"
	"net"
	"net/http"
	"strings"
	"time"

	"github.com/a2aproject/a2a-go/v2/a2a"
	"github.com/a2aproject/a2a-go/v2/a2agrpc/v1"
	"github.com/a2aproject/a2a-go/v2/a2asrv"
	"github.com/a2aproject/a2a-go/v2/a2asrv/taskstore"
	"google.golang.org/grpc"
)

var endings = map[string]a2a.TaskState{
	"ask": a2a.TaskStateInputRequired, "fail": a2a.TaskStateFailed, "reject": a2a.TaskStateRejected,
}

var pauses = map[string]time.Duration{"hold": 10 * time.Minute, "slow": 100 * time.Millisecond}

func execute(ctx context.Context, turn *a2asrv.ExecutorContext) iter.Seq2[a2a.Event, error] {
	return func(yield func(a2a.Event, error) bool) {
		text := turn.Message.Parts[0].Text()
		if text == "reply" {
			yield(a2a.NewMessage(a2a.MessageRoleAgent, a2a.NewTextPart("hi")), nil)
			return
		}
		if turn.StoredTask == nil && !yield(a2a.NewSubmittedTask(turn, turn.Message), nil) {
			return
		}
		if !yield(a2a.NewStatusUpdateEvent(turn, a2a.TaskStateWorking, nil), nil) {
			return
		}
		if state, ends := endings[text]; ends {
			words := a2a.NewMessageForTask(a2a.MessageRoleAgent, turn, a2a.NewTextPart("As told: "+text))
			yield(a2a.NewStatusUpdateEvent(turn, state, words), nil)
			return
		}
		add := func(id a2a.ArtifactID, part *a2a.Part, appends bool) bool {
			chunk := a2a.NewArtifactUpdateEvent(turn, id, part)
			chunk.Append = appends
			return yield(chunk, nil)
		}
		for index, word := range strings.Fields(text) {
			if !add("words", a2a.NewTextPart(word+"\n"), index > 0) {
				return
			}
			select {
			case <-time.After(pauses[word]):
			case <-ctx.Done():
				return
			}
		}
		for _, part := range turn.Message.Parts {
			if part.Raw() != nil && !add("copy", part, false) {
				return
			}
		}
		yield(a2a.NewStatusUpdateEvent(turn, a2a.TaskStateCompleted, nil), nil)
	}
}

func listen() net.Listener {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		log.Fatal(err)
	}
	return listener
}

func main() {
	slog.SetLogLoggerLevel(slog.LevelError)
	// The store lists tasks only for a caller with a name.
	store := taskstore.NewInMemory(&taskstore.InMemoryStoreConfig{
		Authenticator: func(context.Context) (string, error) { return "test", nil },
	})
	handler := a2asrv.NewHandler(a2asrv.AgentExecutorFunc(execute), a2asrv.WithTaskStore(store))
	forHTTP, forGRPC := listen(), listen()
	base := "http://" + forHTTP.Addr().String()

	for name, way := range map[string]*a2a.AgentInterface{
		"grpc":    a2a.NewAgentInterface(forGRPC.Addr().String(), a2a.TransportProtocolGRPC),
		"jsonrpc": a2a.NewAgentInterface(base+"/jsonrpc", a2a.TransportProtocolJSONRPC),
		"rest":    a2a.NewAgentInterface(base+"/rest", a2a.TransportProtocolHTTPJSON),
	} {
		http.Handle("/"+name+"/.well-known/agent-card.json", a2asrv.NewStaticAgentCardHandler(&a2a.AgentCard{
			Name:                "words",
			Description:         "Says each word.",
			Skills:              []a2a.AgentSkill{{ID: "say", Name: "Say", Description: "One word a line."}},
			Capabilities:        a2a.AgentCapabilities{Streaming: true},
			SupportedInterfaces: []*a2a.AgentInterface{way},
		}))
	}
	http.Handle("/jsonrpc", a2asrv.NewJSONRPCHandler(handler))
	http.Handle("/rest/", http.StripPrefix("/rest", a2asrv.NewRESTHandler(handler)))
	server := grpc.NewServer()
	a2agrpc.NewHandler(handler).RegisterWith(server)
	go func() { log.Fatal(server.Serve(forGRPC)) }()
	fmt.Println(base)
	log.Fatal(http.Serve(forHTTP, nil))
}
