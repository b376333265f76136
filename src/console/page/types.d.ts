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
  parent?: { id: string; agent: string };
  /** In the list of approvals: the start of what it asks. */
  question?: string;
}

interface ConversationFacts {
  first: Summary;
  last: Summary;
  /** The task that has changed most recently. */
  changed: Summary;
  /** The task that needs attention most, or else the last. */
  current: Summary;
  size: number;
}

interface Found extends ConversationFacts {
  match: Summary;
}

interface FoundPage {
  conversations: Found[];
  nextPageToken: string;
  tasksRead: number;
  totalTasks: number;
}

interface ArtifactPlace {
  artifactId: string;
  messagesBefore: number;
}

interface Listing {
  tasks: Summary[];
  nextPageToken: string;
  totalSize: number;
}

interface Outline extends Summary {
  timeline: { state: string; timestamp: string; attempt: number }[];
  stderr?: string;
  refusedHosts?: string[];
  children: { id: string; agent: string }[];
}

interface Skill {
  name: string;
  description: string;
  tags?: string[];
  examples?: string[];
}

interface Parameter {
  type: string;
  description?: string;
  enum?: unknown[];
  default?: unknown;
}

interface Schema {
  properties?: Record<string, Parameter>;
  required?: string[];
}

interface Agent {
  name: string;
  writesMarkdown: boolean;
  card: { name: string; description: string; version: string; skills?: Skill[]; capabilities?: { extensions?: { uri: string; params?: Schema }[] } };
}

interface Session {
  version: string;
  caller: string;
  operator: boolean;
  approver: boolean;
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
  /** After a reload, only a file's name and size are left. */
  files: (File | { name: string; size: number })[];
  /** What is entered for the agent's parameters. */
  values: Record<string, string>;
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
