//! The files that options name. They are read here, and the library gets only variables.

use std::io::Read;
use std::ops::Range;
use std::path::Path;
use std::{env, fs};

use toml::Spanned;
use toml::de::{DeTable, DeValue};
use verbatim_settings::device::{self, check_names, device_name, interface_name, port_count};
use verbatim_settings::{
    CONFIG, DEVICES, Definition, DeviceSettings, FAULT, LIKE, OPTIONS, PortSettings, Settings,
    fault, spelling,
};

use crate::devinfo;
use crate::error::Error;
use crate::options::Variables;

const FILE_MOST: u64 = 1 << 20;

/// Where in the file, and what is wrong there.
type Mistake = (Range<usize>, String);
type Value<'a> = Spanned<DeValue<'a>>;

pub fn read(path: &Path) -> Result<String, String> {
    let mut bytes = Vec::new();
    let read =
        fs::File::open(path).and_then(|file| file.take(FILE_MOST + 1).read_to_end(&mut bytes));
    if read.map_err(|error| error.to_string())? as u64 > FILE_MOST {
        return Err("the file is larger than 1 MiB; check its name".into());
    }
    String::from_utf8(bytes).map_err(|_| "the file is not UTF-8 text; save it as that".into())
}

/// The options on the command line, laid over those of the configuration file.
pub fn expand(flags: &Variables) -> Result<Variables, Error> {
    let chosen = |given: &Variables, name| {
        given.get(name).cloned().or_else(|| env::var_os(name)).filter(|value| !value.is_empty())
    };
    let mut given = Variables::new();
    if let Some(file) = chosen(flags, CONFIG) {
        given = load(file.as_ref()).map_err(Error::Config)?;
    }
    given.extend(flags.clone());
    // Children get what it said, and need not find it.
    chosen(flags, CONFIG).and_then(|_| given.insert(CONFIG, "".into()));
    if let Some(like) = chosen(&given, LIKE) {
        let like = like.to_string_lossy();
        let card = devinfo::resolve(&like, Path::new(""));
        let card = card.map_err(|cause| Error::Config(format!("--like {like}: {cause}")))?;
        given.insert(LIKE, card.to_string().into());
    }
    Ok(given)
}

fn load(path: &Path) -> Result<Variables, String> {
    let text = read(path).map_err(|cause| format!("{}: {cause}", path.display()))?;
    parse(&text, path.parent().unwrap_or(Path::new(""))).map_err(|(span, cause)| {
        let before = text.get(..span.start).unwrap_or(&text);
        let (line, column) =
            before.split('\n').fold((0, 0), |at, it| (at.0 + 1, it.chars().count() + 1));
        format!("{}:{line}:{column}: {cause}", path.display())
    })
}

fn parse(text: &str, folder: &Path) -> Result<Variables, Mistake> {
    let table = DeTable::parse(text)
        .map_err(|error| (error.span().unwrap_or_default(), error.message().to_owned()))?;
    let options = || OPTIONS.iter().filter(|it| ![CONFIG, DEVICES].contains(&it.variable));
    let (mut variables, mut settings) = (Variables::new(), Settings::default());
    for (key, value) in table.get_ref().iter().filter(|(key, _)| key.get_ref() != "device") {
        let Some(option) = options().find(|it| it.flag == key.get_ref().replace('_', "-")) else {
            let words = options().map(|it| it.flag).chain(["device"]);
            return Err((key.span(), spelling::unknown(key.get_ref(), "an option", words)));
        };
        let mut texts = Vec::new();
        for value in
            if option.variable == FAULT { items(value) } else { std::slice::from_ref(value) }
        {
            let text = option_text(option, value, folder)?;
            (option.apply)(&mut settings, &text).map_err(|cause| (value.span(), cause))?;
            texts.push(text);
        }
        variables.insert(option.variable, texts.join(fault::SEPARATOR).into());
    }
    if let Some((_, list)) = table.get_ref().iter().find(|(key, _)| key.get_ref() == "device") {
        let is_of_device = |key: &str| DEVICE_KEYS.contains(&key);
        if let Some((key, _)) = table.get_ref().iter().find(|(key, _)| is_of_device(key.get_ref()))
        {
            return Err((key.span(), format!("move {key} under the [[device]] that it is for")));
        }
        let ports = settings.card.map_or(1, |card| card.port_count());
        variables.insert(DEVICES, devices(list, ports)?.into());
    }
    Ok(variables)
}

fn scalar(value: &Value<'_>) -> Result<String, Mistake> {
    match value.get_ref() {
        DeValue::String(text) => Ok(text.to_string()),
        DeValue::Boolean(on) => Ok(on.to_string()),
        DeValue::Integer(number) => i128::from_str_radix(number.as_str(), number.radix())
            .map(|number| number.to_string())
            .map_err(|error| (value.span(), error.to_string())),
        _ => Err((value.span(), "this takes one string, whole number, true or false".into())),
    }
}

/// The items of an array, or else the value alone.
fn items<'a, 'b>(value: &'a Value<'b>) -> &'a [Value<'b>] {
    match value.get_ref() {
        DeValue::Array(items) => items,
        _ => std::slice::from_ref(value),
    }
}

fn checked<T>(value: &Value<'_>, check: impl Fn(&str) -> Result<T, String>) -> Result<T, Mistake> {
    check(&scalar(value)?).map_err(|cause| (value.span(), cause))
}

/// Files are named from the folder of the configuration.
fn option_text(option: &Definition, value: &Value<'_>, folder: &Path) -> Result<String, Mistake> {
    checked(value, |text| match (option.variable, option.value_name) {
        (LIKE, _) => devinfo::resolve(text, folder).map(|card| card.to_string()),
        (_, Some("FILE")) if !text.is_empty() => Ok(folder.join(text).to_string_lossy().into()),
        _ => Ok(text.into()),
    })
}

const DEVICE_KEYS: [&str; 5] = ["name", "transport", "ports", "interface", "interfaces"];

fn devices(list: &Value<'_>, ports: usize) -> Result<String, Mistake> {
    let mut devices = Vec::new();
    for (index, value) in items(list).iter().enumerate() {
        let DeValue::Table(table) = value.get_ref() else {
            return Err((value.span(), "start each device with a line [[device]]".into()));
        };
        let mut device = DeviceSettings { name: format!("vb{index}"), ..DeviceSettings::default() };
        device.set_port_count(ports);
        describe(&mut device, table)?;
        devices.push(device);
        check_names(&devices).map_err(|cause| (value.span(), cause))?;
    }
    let text = devices.iter().map(ToString::to_string).collect::<Vec<_>>().join(" ");
    device::list(&text).map(|_| text).map_err(|cause| (list.span(), cause))
}

fn describe(device: &mut DeviceSettings, table: &DeTable<'_>) -> Result<(), Mistake> {
    let (mut count, mut interfaces) = (None, None);
    for (key, value) in table {
        match key.get_ref().as_ref() {
            "name" => device.name = checked(value, device_name)?,
            "transport" => device.transport = checked(value, str::parse)?,
            "ports" => count = Some(checked(value, port_count)?),
            "interface" | "interfaces" if interfaces.is_none() => interfaces = Some(value),
            "interface" | "interfaces" => {
                return Err((key.span(), "give interface or interfaces, not both".into()));
            }
            word if OPTIONS.iter().any(|option| option.flag == word) => {
                let cause =
                    format!("{word} is for all devices; move it above the first [[device]]");
                return Err((key.span(), cause));
            }
            word => {
                return Err((
                    key.span(),
                    spelling::unknown(word, "a key of a device", DEVICE_KEYS),
                ));
            }
        }
    }
    device.set_port_count(count.unwrap_or(device.ports.len()));
    let Some(value) = interfaces else { return Ok(()) };
    let names = items(value).iter().map(|item| checked(item, interface_name));
    match &names.collect::<Result<Vec<_>, _>>()?[..] {
        [only] => device.set_interface(only),
        names if !names.is_empty() && count.is_none_or(|count| count == names.len()) => {
            let port = |name: &String| PortSettings { interface: Some(name.clone()) };
            device.ports = names.iter().map(port).collect();
        }
        _ => return Err((value.span(), "name one interface, or one for each port".into())),
    }
    Ok(())
}
