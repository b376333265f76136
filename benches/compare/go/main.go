// The official Go SDK with its in-memory store. The words are those of peers/src/lib.rs.
package main

import (
	"context"
	"fmt"
	"iter"
	"log"
	"log/slog"
	"net"
	"net/http"
	"os"
	"strconv"
	"strings"

	"github.com/a2aproject/a2a-go/v2/a2a"
	"github.com/a2aproject/a2a-go/v2/a2agrpc/v1"
	"github.com/a2aproject/a2a-go/v2/a2asrv"
	"github.com/a2aproject/a2a-go/v2/a2asrv/taskstore"
	"google.golang.org/grpc"
)

const chunkBytes = 64

var gate = make(chan struct{}, 1)

// Waits as long as the first word says, then gives the chunks of the one artifact.
func work(text string) []string {
	word, rest, _ := strings.Cut(text, " ")
	switch word {
	case "chunks", "gated":
		if word == "gated" {
			<-gate
		}
		count, _ := strconv.Atoi(rest)
		chunks := make([]string, count)
		for index := range chunks {
			digits := strconv.Itoa(index)
			chunks[index] = digits + strings.Repeat(".", chunkBytes-len(digits))
		}
		return chunks
	case "open":
		gate <- struct{}{}
		return nil
	case "hold":
		select {}
	}
	return []string{rest}
}

func execute(_ context.Context, turn *a2asrv.ExecutorContext) iter.Seq2[a2a.Event, error] {
	return func(yield func(a2a.Event, error) bool) {
		if !yield(a2a.NewSubmittedTask(turn, turn.Message), nil) ||
			!yield(a2a.NewStatusUpdateEvent(turn, a2a.TaskStateWorking, nil), nil) {
			return
		}
		texts := work(turn.Message.Parts[0].Text())
		for index, text := range texts {
			chunk := a2a.NewArtifactUpdateEvent(turn, "output", a2a.NewTextPart(text))
			chunk.Append = index > 0
			chunk.LastChunk = index+1 == len(texts)
			if !yield(chunk, nil) {
				return
			}
		}
		yield(a2a.NewStatusUpdateEvent(turn, a2a.TaskStateCompleted, nil), nil)
	}
}

func main() {
	slog.SetLogLoggerLevel(slog.LevelError)
	// The store lists tasks only for a caller with a name.
	store := taskstore.NewInMemory(&taskstore.InMemoryStoreConfig{
		Authenticator: func(context.Context) (string, error) { return "bench", nil },
	})
	handler := a2asrv.NewHandler(a2asrv.AgentExecutorFunc(execute), a2asrv.WithTaskStore(store))

	listener, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		log.Fatal(err)
	}
	fmt.Println("listening on", listener.Addr())
	if os.Getenv("BENCH_JSON") != "" {
		log.Fatal(http.Serve(listener, a2asrv.NewJSONRPCHandler(handler)))
	}
	server := grpc.NewServer()
	a2agrpc.NewHandler(handler).RegisterWith(server)
	log.Fatal(server.Serve(listener))
}
