# The recorder stands in for Vagrant while a Vagrantfile runs, and writes down what the file asks for.
# Its files are joined in the order of their names, and run as one program on Ruby 2.6 or later.
#
# This file: the objects that a Vagrantfile knows as `config`, `vb`, `ansible` and so on.

# Vagrant has these loaded, and Vagrantfiles count on it.
%w[json pathname fileutils yaml erb logger ostruct base64 set securerandom shellwords tempfile open3 ipaddr
   socket time etc digest uri stringio].each do |library|
  begin
    require library
  rescue LoadError
    # Newer Rubies ship some of them apart.
  end
end

module Recorder
  # A call on a config object. `inner` holds the calls that its block made.
  Call = Struct.new(:name, :args, :at, :inner, :override)

  # A `define` or `provider` block, which Vagrant runs only after the whole file.
  Later = Struct.new(:call, :block)

  LIBRARIES = [RbConfig::CONFIG["rubylibprefix"], *$LOAD_PATH, *(defined?(Gem) ? Gem.path : [])].compact.map(&:to_s)

  @outer = []
  @defines = []
  @providers = []

  class << self
    attr_reader :outer, :defines, :providers

    def own?(frame)
      frame.path == __FILE__ || frame.path.to_s.start_with?("<internal:")
    end

    def library?(frame)
      frame.path.to_s.start_with?(*LIBRARIES)
    end

    # The line of the user's code that is running.
    def place(frames = caller_locations)
      frame = frames.find { |f| f.path && !own?(f) && !library?(f) && !f.path.start_with?("(") }
      frame ? { file: File.expand_path(frame.path), line: frame.lineno } : { file: VAGRANTFILE, line: 1 }
    end

    def encode(value, depth = 0)
      return { kind: "nil" } if value.nil? || Node === value || depth > 32
      case value
      when true, false then { kind: "bool", text: value.to_s }
      when Integer, Float then { kind: value.finite? ? "number" : "string", text: value.to_s }
      when Symbol then { kind: "symbol", text: text(value) }
      when Array, Set then { kind: "list", items: value.map { |item| encode(item, depth + 1) } }
      when Hash then { kind: "map", items: value.map { |key, item| encode(item, depth + 1).merge(key: text(key)) } }
      when Proc, Method then { kind: "code" }
      when Regexp then { kind: "pattern", text: text(value.source) }
      else { kind: "string", text: text(value) }
      end
    end

    def text(value)
      value.to_s.dup.force_encoding("UTF-8").scrub
    end

    # Values are read only now, since a Vagrantfile may go on filling a hash that it has handed over.
    def encode_calls(calls)
      (calls || []).map do |call|
        { name: call.name, at: call.at, args: call.args.map { |arg| encode(arg) },
          inner: encode_calls(call.inner), override: encode_calls(call.override) }
      end
    end
  end

  # A Node takes any call and records it under its path, as in "vm.network".
  class Node
    RUN_NOW = /\A(vm\.(provision|disk|cloud_init)|trigger\.(before|after))\z/

    def initialize(calls, path = "", &on_use)
      @calls = calls
      @path = path
      @on_use = on_use
      @values = {}
    end

    def to_s
      ""
    end

    def respond_to_missing?(name, _private = false)
      !name.to_s.start_with?("to_")
    end

    def method_missing(method, *args, &block)
      return super if method.to_s.start_with?("to_")
      @on_use&.call
      name = method.to_s
      return Recorder.load_dotenv(*args) if @path == "env." && %w[enable load].include?(name)
      return __read(name) if args.empty? && !block
      return @values[args[0]] if name == "[]"

      call = Call.new(@path + name, args, Recorder.place, [], [])
      @calls << call
      if name == "[]="
        @values[args[0]] = args[1]
      elsif name.end_with?("=")
        @values[name.chomp("=").sub("host_name", "hostname")] = args.last
      elsif call.name == "vm.define"
        Recorder.defines << Later.new(call, block)
      elsif call.name == "vm.provider"
        Recorder.providers << Later.new(call, block) if block
      elsif block && call.name =~ RUN_NOW && block.arity != 0
        block.call(Node.new(call.inner))
      elsif block
        args << block # recorded, and never run
      end
      nil
    end

    private

    # A bare name is a setting read back, a namespace such as `vm`, or a command such as `env.enable`.
    # It stays recorded as a command unless something is called on it.
    def __read(name)
      @values.fetch(name.sub("host_name", "hostname")) do
        call = Call.new(@path + name, [], Recorder.place)
        @calls << call unless %w[vm ssh].include?(call.name[/\w+/])
        @values[name] = Node.new(@calls, "#{call.name}.") { @calls.reject! { |other| other.equal?(call) } }
      end
    end
  end
end
