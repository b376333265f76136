// The JSON that the server sends, as far as the page reads it. Only the type checker uses this file.

interface Part {
  text?: string;
  raw?: string;
  url?: string;
  data?: unknown;
  metadata?: Record<string, unknown>;
  filename?: string;
  mediaType?: string;
}

interface Message {
  messageId?: string;
  role?: string;
  taskId?: string;
  contextId?: string;
  referenceTaskIds?: string[];
  parts?: Part[];
  metadata?: Record<string, unknown>;
}

interface Artifact {
  artifactId: string;
  name?: string;
  description?: string;
  parts?: Part[];
  metadata?: Record<string, unknown>;
}

interface Status {
  state: string;
  timestamp: string;
  message?: Message;
}

interface Task {
  id: string;
  contextId: string;
  status: Status;
  artifacts?: Artifact[];
  history?: Message[];
  metadata?: Record<string, unknown>;
}

interface StreamResponse {
  task?: Task;
  message?: Message;
  statusUpdate?: { status: Status };
  artifactUpdate?: { artifact: Artifact; append?: boolean };
}

interface Summary {
  id: string;
  contextId: string;
  status: Status;
  createdAt: string;
  agent: string;
  caller: string;
  title: string;
  replica?: string;
}

interface Listing {
  tasks: Summary[];
  nextPageToken: string;
  totalSize: number;
}

interface Outline extends Summary {
  timeline: { state: string; timestamp: string; attempt: number }[];
  stderr?: string;
  children: { id: string; agent: string }[];
  /** Lists the tasks that changed before this one. */
  olderPageToken: string;
}

interface Skill {
  name: string;
  description: string;
  tags?: string[];
  examples?: string[];
}

interface Agent {
  name: string;
  card: { name: string; description: string; version: string; skills?: Skill[] };
}

interface Session {
  version: string;
  caller: string;
  operator: boolean;
  /** The server cannot tell its callers apart, and so lists tasks only by context. */
  listsNeedContext: boolean;
  maxRequestBytes: number;
  agents: Agent[];
  /** For an operator: the names of all agents. */
  otherAgents: string[];
}

/** One question of one task. */
interface Question {
  taskId: string;
  askedAt: string;
}

/** What has been written and not yet sent. */
interface Draft {
  text: string;
  files: File[];
  /** The question that was open when the writing began. */
  answers: Question | null;
  /** Stays the same until the content changes, so that a server can tell a repeat. */
  messageId: string;
  /** Where it was sent, if the server may have taken it. */
  tried?: { question: Question | null; place: Message };
}

/** Markdown, as the server parses it: text, or a tag with an attribute and children. */
type MarkdownNode = string | [string, string | number | null, ...MarkdownNode[]];

/** One of the choices in a request for approval. */
interface Choice {
  optionId: string;
  name: string;
  kind?: string;
}
