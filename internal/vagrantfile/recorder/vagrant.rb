# This file: the parts of Vagrant's library that Vagrantfiles call, and the run itself.
# The program takes the Vagrantfile's path. For each plan on file descriptor 4 it runs that file, and writes what it
# saw to descriptor 3. Both are one line of JSON.

module Recorder
  # Any constant under it exists, as a class that takes any call.
  module Anything
    def const_missing(name)
      const_set(name, Class.new(Node) { define_method(:initialize) { |*| super([]) } }.extend(Anything))
    end

    def method_missing(name, *)
      name.to_s.start_with?("to_") ? super : Node.new([])
    end
  end

  # Any constant under it exists, as an exception.
  module Errors
    class VagrantError < StandardError
      def self.error_key(*); end

      def self.error_message(text)
        define_method(:message) { text }
      end
    end

    def self.const_missing(name)
      const_set(name, Class.new(VagrantError))
    end
  end
end

module VagrantPlugins
  extend Recorder::Anything
end

# Plugins name their modules so, and Vagrantfiles configure them.
def Object.const_missing(name)
  return super unless name.to_s.start_with?("Vagrant")
  Recorder.input("plugin", name)
  Object.const_set(name, Module.new.extend(Recorder::Anything))
end

module Dotenv
  def self.load(*paths)
    Recorder.load_dotenv(*paths)
  end

  def self.overload(*paths)
    Recorder.load_dotenv(*paths, overwrite: true)
  end
end

# Before Ruby 3.1 these took anchors and symbols, and Vagrantfiles count on it.
if YAML.respond_to?(:unsafe_load)
  def YAML.load(text, filename: nil, symbolize_names: false, **)
    unsafe_load(text, filename: filename, symbolize_names: symbolize_names)
  end
end

module Log4r
  extend Recorder::Anything
end

module Vagrant
  extend Recorder::Anything

  VERSION = "2.4.9".freeze
  DEFAULT_SERVER_URL = +"https://vagrantcloud.com"
  Errors = Recorder::Errors

  @blocks = []

  class << self
    attr_reader :blocks

    def configure(_version, &block)
      @blocks << block
    end

    def has_plugin?(*)
      true
    end

    def version?(*requirements)
      Gem::Requirement.new(*requirements).satisfied_by?(Gem::Version.new(VERSION))
    end

    def user_data_path
      Pathname.new(File.expand_path(ENV["VAGRANT_HOME"] || "~/.vagrant.d"))
    end

    # The base class of a plugin that the Vagrantfile defines. Its blocks are never run.
    def plugin(*)
      Recorder.input("plugin", "Vagrant.plugin")
      Class.new(Recorder::Node) do
        extend Recorder::Anything
        def self.name(*); end
      end
    end
  end

  module Config
    extend Recorder::Anything

    def self.run(version = "1", &block)
      Vagrant.configure(version, &block)
    end
  end

  module Util
    extend Recorder::Anything

    module Platform
      def self.platform
        RbConfig::CONFIG["host_os"].downcase
      end

      def self.architecture
        RbConfig::CONFIG["host_cpu"].sub("x86_64", "amd64").sub("aarch64", "arm64")
      end

      # It answers windows?, darwin?, wsl? and the like.
      def self.method_missing(name, *)
        name.to_s.end_with?("?") ? name == :linux? : super
      end
    end

    module Which
      def self.which(program)
        found = ENV["PATH"].to_s.split(":").map { |dir| File.join(dir, program) }.find { |path| File.executable?(path) }
        found.tap { Recorder.input("exists", program, !found.nil?) }
      end
    end

    module DeepMerge
      def self.deep_merge(base, over)
        base.merge(over) { |_, a, b| a.is_a?(Hash) && b.is_a?(Hash) ? deep_merge(a, b) : b }
      end
    end
  end
end

module Recorder
  VAGRANTFILE = ARGV.fetch(0)
  # Other providers' blocks are not run, since they may run commands or ask a cloud.
  PROVIDERS = %w[libvirt virtualbox].freeze

  TRIAL_SECONDS = 5

  class << self
    # Each run has a process of its own, so that none sees what another has defined.
    def run_apart(plan)
      reader, writer = IO.pipe
      child = fork do
        self.plan = plan
        writer.puts(JSON.generate(run, max_nesting: false))
        $stdout.flush
        exit!(0) # without the Vagrantfile's at_exit blocks
      end
      writer.close
      recording = reader.gets if IO.select([reader], nil, nil, plan["trial"] ? TRIAL_SECONDS : nil)
      Process.kill(:KILL, child) if plan["trial"]
      status = Process.wait2(child)[1]
      ending = status.exited? ? "exit status #{status.exitstatus}" : "signal #{status.termsig}"
      recording&.end_with?("\n") ? recording : JSON.generate(failure: { class: "Ended", message: ending, at: start })
    ensure
      reader.close
    end

    def run
      start_trial if trial?
      repeat_chance
      stand_in_for_vagrant
      watch_inputs
      load VAGRANTFILE
      Vagrant.blocks.each { |block| block.call(Node.new(outer)) }
      # Like Vagrant, this takes no notice of a define inside a define.
      defines.dup.each do |define|
        self.machine = text(define.call.args[0])
        define.block&.call(Node.new(define.call.inner))
      end
      self.machine = nil
      providers.dup.each { |provider| run_provider(provider.call, provider.block) }
      { configured: !Vagrant.blocks.empty?, start: start, calls: encode_calls(outer), inputs: inputs.uniq, code: code }
    rescue Exception => e # also a syntax error, and `exit`
      { failure: { class: e.class.name, message: text(e.message), at: place(e.backtrace_locations || []) } }
    end

    def run_provider(call, block)
      return unless PROVIDERS.include?(call.args[0].to_s)
      block.call(Node.new(call.inner), Node.new(call.override))
    end

    # Neither an installed Vagrant nor a plugin is loaded. A project's own vagrant_helpers.rb is.
    def stand_in_for_vagrant
      watch(Object, :require) do |args, original|
        name = args[0].to_s
        load_dotenv if name == "dotenv/load"
        next true if name =~ %r{\A(vagrant|log4r|dotenv)(\z|[/-])}
        begin
          original.call
        rescue LoadError
          name =~ /\Avagrant/ ? true : raise
        end
      end
      @code = [VAGRANTFILE]
      TracePoint.new(:script_compiled) { |trace| @code << trace.instruction_sequence.path }.enable
    end

    # The Ruby files of the user's that have run.
    def code
      @code.reject { |path| path.start_with?("(", *LIBRARIES) }.map { |path| File.expand_path(path) }.uniq
    end

    def start
      file, line = Vagrant.blocks.first&.source_location
      { file: file || VAGRANTFILE, line: line || 1 }
    end
  end
end

results = IO.new(3, "w")
plans = IO.new(4)
[results, plans].each { |pipe| pipe.close_on_exec = true }
results.sync = true
ARGV.replace(["up"])
plans.each_line { |line| results.puts(Recorder.run_apart(JSON.parse(line))) }
