// Streams, resumes and cancels tasks of the demo agent. Usage: go generate && go run . HOST:PORT
package main

//go:generate ./generate

import (
	"context"
	"crypto/rand"
	"fmt"
	"io"
	"log"
	"os"
	"strings"

	"google.golang.org/genproto/googleapis/rpc/errdetails"
	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials/insecure"
	"google.golang.org/grpc/metadata"
	"google.golang.org/grpc/status"

	a2a "example.com/client/generated"
)

func must[T any](value T, err error) T {
	if err != nil {
		log.Fatal(err)
	}
	return value
}

func say(text, taskID string) *a2a.SendMessageRequest {
	return &a2a.SendMessageRequest{Message: &a2a.Message{
		MessageId: rand.Text(),
		TaskId:    taskID,
		Role:      a2a.Role_ROLE_USER,
		Parts:     []*a2a.Part{{Content: &a2a.Part_Text{Text: text}}},
	}}
}

func errorInfo(err error) (*errdetails.ErrorInfo, error) {
	for _, detail := range status.Convert(err).Details() {
		if info, ok := detail.(*errdetails.ErrorInfo); ok {
			return info, nil
		}
	}
	return nil, err
}

func main() {
	connection := must(grpc.NewClient(os.Args[1], grpc.WithTransportCredentials(insecure.NewCredentials())))
	defer connection.Close()
	agent := a2a.NewA2AServiceClient(connection)
	ctx := metadata.AppendToOutgoingContext(context.Background(), "a2a-version", "1.0")

	stream := must(agent.SendStreamingMessage(ctx, say("chunks 3", "")))
	for event, err := stream.Recv(); err != io.EOF; event, err = stream.Recv() {
		switch update := must(event, err).Payload.(type) {
		case *a2a.StreamResponse_ArtifactUpdate:
			fmt.Println("chunk:", strings.Fields(update.ArtifactUpdate.Artifact.Parts[0].GetText())[0])
		case *a2a.StreamResponse_StatusUpdate:
			fmt.Println("status:", update.StatusUpdate.Status.State)
		}
	}

	task := must(agent.SendMessage(ctx, say("ask", ""))).GetTask()
	fmt.Println("asked:", task.Status.State)
	task = must(agent.SendMessage(ctx, say("echo hello", task.Id))).GetTask()
	fmt.Println("resumed:", task.Status.State, task.Artifacts[0].Parts[0].GetText())

	hold := say("hold", "")
	hold.Configuration = &a2a.SendMessageConfiguration{ReturnImmediately: true}
	task = must(agent.SendMessage(ctx, hold)).GetTask()
	task = must(agent.CancelTask(ctx, &a2a.CancelTaskRequest{Id: task.Id}))
	fmt.Println("canceled:", task.Status.State)

	if _, err := agent.CancelTask(ctx, &a2a.CancelTaskRequest{Id: task.Id}); err != nil {
		info := must(errorInfo(err))
		fmt.Println("cancel again:", info.Reason, info.Metadata["state"])
	}
}
